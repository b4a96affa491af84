#include "profile.h"

#include "hash.h"

namespace tfrebuild {
namespace {

constexpr size_t kLongestCounted = 128;
constexpr int kPurgesBeforeGivingUp = 4;

bool fits_float(int64_t value) {
  const uint64_t size = value < 0 ? 0 - uint64_t(value) : uint64_t(value);
  return size == 0 || (size >> __builtin_ctzll(size)) < (uint64_t{1} << 24);
}

void add_tensor(std::optional<Tensor>& common, Tensor next) {
  next.content = {};
  if (!common) {
    common = std::move(next);
  } else if (common->dtype != next.dtype || common->shape.size() != next.shape.size()) {
    common = Tensor{};
  } else {
    for (size_t axis = 0; axis < next.shape.size(); ++axis) {
      if (common->shape[axis] != next.shape[axis]) common->shape[axis] = -1;
    }
  }
}

}  // namespace

void CommonValues::reindex(size_t slots) {
  index_.assign(slots, 0);
  for (size_t i = 0; i < items_.size(); ++i) {
    size_t slot = items_[i].hash & (slots - 1);
    while (index_[slot]) slot = (slot + 1) & (slots - 1);
    index_[slot] = uint16_t(i + 1);
  }
}

void CommonValues::add(Bytes value) {
  if (value.size() > kLongestCounted || fruitless_purges_ >= kPurgesBeforeGivingUp) {
    exact_ = false;
    return;
  }
  if (items_.size() * 4 >= index_.size()) reindex(std::max<size_t>(8, index_.size() * 2));
  const uint64_t hash = hash_bytes(value, 0);
  size_t slot = hash & (index_.size() - 1);
  for (; index_[slot]; slot = (slot + 1) & (index_.size() - 1)) {
    Item& item = items_[index_[slot] - 1];
    if (item.hash == hash && item.value == value) {
      ++item.count;
      return;
    }
  }
  if (items_.size() < capacity_) {
    items_.push_back({hash, 1, std::string(value)});
    index_[slot] = uint16_t(items_.size());
    return;
  }
  exact_ = false;
  for (Item& item : items_) --item.count;
  items_.erase(std::remove_if(items_.begin(), items_.end(), [](const Item& item) { return !item.count; }), items_.end());
  // Ids never repeat, so counting them only costs time.
  const bool repeats = std::any_of(items_.begin(), items_.end(), [](const Item& item) { return item.count > 2; });
  fruitless_purges_ = repeats ? 0 : fruitless_purges_ + 1;
  reindex(index_.size());
}

void Profile::add_bytes(FeatureProfile& to, Bytes value) const {
  const Content content = classify(value);
  ++to.contents[size_t(content)];
  to.value_size.add(uint32_t(value.size()));
  if (content == Content::kTensor) add_tensor(to.tensor, *parse_tensor(value));
  if (!options_.values) return;
  if (content == Content::kText || content == Content::kEmpty) {
    to.common_bytes.add(value);
  } else if (const auto size = image_size(value, content)) {
    to.width.add(size->width);
    to.height.add(size->height);
  }
}

void Profile::add_numbers(FeatureProfile& to, const Values& values, uint64_t record) const {
  if (values.kind == Kind::kInt64) {
    values.each_int([&](int64_t value) {
      if (options_.widening && !to.inexact && !fits_float(value)) to.inexact = {value, record};
      to.ints.add(value);
      if (!options_.values) return;
      to.sum.add(value);
      if (to.common_ints.exact()) to.common_ints.add({reinterpret_cast<const char*>(&value), sizeof value});
    });
  } else if (options_.values) {
    for (size_t i = 0; i < values.count; ++i) {
      const float value = values.float_at(i);
      to.floats.add(value);
      to.sum.add(value);
      to.nans += value != value;
    }
  }
}

inline void Profile::add_cell(FeatureProfile& to, const Values& values, uint64_t record) const {
  if (!to.cells[size_t(values.kind)]++) to.first_record[size_t(values.kind)] = record;
  if (values.kind == Kind::kNone) return;
  to.empty_cells += values.count == 0;
  to.length.add(values.count);
  if (values.kind == Kind::kBytes) {
    values.each_bytes([&](Bytes value) { add_bytes(to, value); });
  } else if (options_.values || options_.widening) {
    add_numbers(to, values, record);
  }
}

void Profile::add(const Parser& parser, uint64_t record) {
  if (features.size() < parser.features.names()) features.resize(parser.features.names());
  for (const Entry& entry : parser.features) {
    FeatureProfile& to = features[entry.id];
    ++to.present;
    to.bytes += entry.raw.size();
    add_cell(to, entry.values, record);
  }
  if (!parser.has_lists_field()) return;
  ++sequence_records;
  lists.resize(parser.lists.names());
  for (const Entry& entry : parser.lists) {
    FeatureProfile& to = lists[entry.id];
    ++to.present;
    to.bytes += entry.raw.size();
    to.steps.add(entry.steps);
    for (size_t i = 0; i < entry.steps; ++i) add_cell(to, parser.step(entry, i), record);
  }
}

}  // namespace tfrebuild
