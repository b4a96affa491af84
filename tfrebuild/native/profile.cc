#include "profile.h"

#include <stdexcept>

#include "hash.h"

namespace tfrebuild {
namespace {

constexpr size_t kLongestCounted = 128;
constexpr uint64_t kSmallInts = 1 << 15;  // The classes of ImageNet-21k fit.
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

inline size_t hash_of(uint64_t head, uint64_t tail) { return (head * kGolden ^ tail) * 0xbf58476d1ce4e5b9u >> 40; }

}  // namespace

void CommonValues::reindex(size_t slots) {
  index_.assign(slots, 0);
  for (size_t i = 0; i < items_.size(); ++i) {
    size_t slot = hash_of(items_[i].head, items_[i].tail) & (slots - 1);
    while (index_[slot]) slot = (slot + 1) & (slots - 1);
    index_[slot] = uint16_t(i + 1);
  }
}

inline void CommonValues::add(Bytes value) {
  const size_t size = value.size();
  if (size > kLongestCounted || fruitless_purges_ >= kPurgesBeforeGivingUp) {
    exact_ = false;
    return;
  }
  if (items_.size() * 8 >= index_.size()) reindex(std::max<size_t>(16, index_.size() * 2));
  const char* at = value.data();
  const uint64_t head = size > 16 ? hash_bytes(value, 0) : size >= 8 ? load<uint64_t>(at) : size >= 4 ? load<uint32_t>(at) : 0;
  const uint64_t tail = size >= 8 ? load<uint64_t>(at + size - 8) : size >= 4 ? load<uint32_t>(at + size - 4) : load_tail(value, 0);
  size_t slot = hash_of(head, tail) & (index_.size() - 1);
  for (; index_[slot]; slot = (slot + 1) & (index_.size() - 1)) {
    Item& item = items_[index_[slot] - 1];
    if (item.head == head && item.tail == tail && item.value.size() == size && (size <= 16 || item.value == value)) {
      ++item.count;
      return;
    }
  }
  add_new({head, tail, 1, std::string(value)}, slot);
}

void CommonValues::add_new(Item item, size_t slot) {
  if (items_.size() < capacity_) {
    items_.push_back(std::move(item));
    index_[slot] = uint16_t(items_.size());
    return;
  }
  exact_ = false;
  for (Item& each : items_) --each.count;
  items_.erase(std::remove_if(items_.begin(), items_.end(), [](const Item& item) { return !item.count; }), items_.end());
  // Ids never repeat, so counting them only costs time.
  const bool repeats = std::any_of(items_.begin(), items_.end(), [](const Item& item) { return item.count > 2; });
  fruitless_purges_ = repeats ? 0 : fruitless_purges_ + 1;
  reindex(index_.size());
}

uint64_t Profile::add_bytes(FeatureProfile& to, Bytes value) const {
  const Content content = classify(value);
  ++to.contents[size_t(content)];
  to.value_size.add(uint32_t(value.size()));
  if (content == Content::kTensor) add_tensor(to.tensor, *parse_tensor(value));
  if (content == Content::kText || content == Content::kEmpty) {
    if (options_.values) to.common_bytes.add(value);
  } else if (const auto size = image_size(value, content)) {
    to.width.add(size->width);
    to.height.add(size->height);
    const uint32_t pixels = pixel_bits(value, content);
    to.pixels |= pixels;
    return uint64_t{size->width} << 37 ^ uint64_t{size->height} << 10 ^ pixels;
  }
  return 0;
}

inline void Profile::add_ints(FeatureProfile& to, const Values& values, uint64_t record) const {
  Range<int64_t> range;
  __int128 sum = 0;
  const bool counting = options_.values && to.common_ints.exact();
  values.each_int([&](int64_t value) {
    range.add(value);
    sum += value;
    if (uint64_t(value) >= kSmallInts) return;
    if (size_t(value) / 8 >= to.small_ints.size()) to.small_ints.resize(size_t(value) / 8 + 1);
    to.small_ints[size_t(value) / 8] |= uint8_t(1 << value % 8);
  });
  to.ints.low = std::min(to.ints.low, range.low);
  to.ints.high = std::max(to.ints.high, range.high);
  if (options_.values) {
    to.sum.ints += sum;
    to.sum.count += values.count;
  }
  const bool large = options_.widening && !to.inexact && (range.low < -(1 << 24) || range.high > 1 << 24);
  if (!large && !counting) return;
  values.each_int([&](int64_t value) {
    if (large && !to.inexact && !fits_float(value)) to.inexact = {value, record};
    if (counting && to.common_ints.exact()) to.common_ints.add({reinterpret_cast<const char*>(&value), sizeof value});
  });
}

__attribute__((always_inline)) inline void Profile::add_cell(FeatureProfile& to, const Values& values,
                                                             uint64_t record) const {
  const uint32_t count = values.count;
  const Kind kind = values.kind;
  if (!to.cells[size_t(kind)]++) to.first_record[size_t(kind)] = record;
  if (kind == Kind::kNone) return;
  if (count != 1) {
    to.empty_cells += count == 0;
    to.long_cells += count > 1;
  }
  if (count < to.length.low || count > to.length.high) to.length.add(count);
  if (kind == Kind::kBytes) {
    uint64_t last = 0;
    values.each_bytes([&](Bytes value) {
      const uint64_t image = add_bytes(to, value);
      if (last && image != last) to.pixels |= kUnevenImages;
      last = image;
    });
  } else if (kind == Kind::kInt64) {
    if (options_.values || options_.widening) add_ints(to, values, record);
  } else if (options_.values) {
    for (size_t i = 0; i < count; ++i) {
      const float value = values.float_at(i);
      to.floats.add(value);
      to.sum.add(value);
      if (value != value) ++to.nans;
    }
  }
}

void Profile::end_file(uint32_t number) {
  if (!first_file) first_file = number;
  if (number < *first_file) throw std::invalid_argument("files must come in order");
  const auto mark = [number, bit = number - *first_file](FeatureProfile::Files& files, uint64_t count) {
    if (count == files.counted) return;
    if (!std::exchange(files.counted, count)) files.first = number;
    files.set.resize(std::max<size_t>(files.set.size(), bit / 8 + 1));
    files.set[bit / 8] |= uint8_t(1 << bit % 8);
  };
  for (auto* section : {&features, &lists}) {
    for (FeatureProfile& feature : *section) {
      if (feature.present == feature.files.counted) continue;
      mark(feature.files, feature.present);
      for (size_t kind = 1; kind < 4; ++kind) mark(feature.files_by_kind[kind], feature.cells[kind]);
      mark(feature.files_with_lists, feature.long_cells);
      mark(feature.files_with_inexact, feature.inexact.has_value());
    }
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
