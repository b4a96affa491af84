#include "joining.h"

#include <stdexcept>

namespace tfrebuild {
namespace {

// The bytes that the first `count` values take.
size_t size_of_first(const Values& values, size_t count) {
  if (count == values.count) return values.body.size();
  if (values.kind == Kind::kFloat) return 4 * count;
  const char* at = values.body.data();
  if (values.kind == Kind::kBytes) {
    Cursor cursor(values.body);
    uint32_t tag;
    Bytes value;
    for (; count; --count) cursor.tag(tag), cursor.delimited(value);
    return size_t(cursor.at() - at);
  }
  // No eight bytes end more than eight varints, and those that are left take at least that many.
  for (; count >= 8; at += 8) count -= ((~load<uint64_t>(at) & kHighBits) >> 7) * 0x0101010101010101u >> 56;
  for (; count; ++at) count -= uint8_t(*at) < 0x80;
  return size_t(at - values.body.data());
}

// Takes the first `count` values off, and returns their bytes.
Bytes take_first(Values& values, size_t count) {
  const Bytes first = values.body.substr(0, size_of_first(values, count));
  values.body.remove_prefix(first.size());
  values.count -= uint32_t(count);
  return first;
}

// Reads one feature of each record in turn.
class ListReader {
 public:
  explicit ListReader(Bytes name) : id_(parser_.features.id_of(name)) {}

  // Valid until the next call.
  Values read(Bytes payload, Kind wanted = Kind::kNone) {
    parser_.parse(payload);
    const Entry* entry = parser_.features.find(id_);
    if (!entry || entry->values.kind == Kind::kNone) return {};
    if (wanted != Kind::kFloat || entry->values.kind != Kind::kInt64) return entry->values;
    floats_.truncate(0);
    entry->values.each_int([this](int64_t value) { store(floats_.extend(4), float(value)); });
    return {Kind::kFloat, entry->values.count, view(floats_)};
  }

 private:
  Parser parser_;
  uint32_t id_;
  Buffer<char> floats_;
};

Kind common_kind(Kind a, Kind b) {
  if (a == b || b == Kind::kNone) return a;
  if (a == Kind::kNone) return b;
  if (a == Kind::kBytes || b == Kind::kBytes) throw std::length_error("a list holds bytes here and numbers there");
  return Kind::kFloat;
}

// Gathers values, and ends a record whenever it has the next of the sizes.
class Cutter {
 public:
  Cutter(Bytes name, Kind kind, const std::vector<int64_t>& sizes) : name_(name), kind_(kind), sizes_(sizes) {}

  void add(Values values, size_t count) {
    if (count > values.count) throw std::invalid_argument("a piece lies outside its list");
    while (count) {
      if (out_.starts.size() == sizes_.size()) throw std::invalid_argument("the pieces are more than the sizes");
      const size_t size = size_t(sizes_[out_.starts.size()]);
      const size_t taken = std::min(count, size - held_);
      append(body_, take_first(values, taken));
      count -= taken;
      held_ += taken;
      if (held_ == size) end_record();
    }
  }

  FrameBuffer finish() {
    if (out_.starts.size() != sizes_.size()) throw std::invalid_argument("the pieces are less than the sizes");
    return std::move(out_);
  }

  void reserve(size_t size) { out_.data.reserve(size + sizes_.size() * (name_.size() + 3 * kFrameOverhead)); }

 private:
  void end_record() {
    entry_.truncate(0);
    put_entry(entry_, name_, {kind_, uint32_t(held_), view(body_)});
    out_.open();
    put_field(out_.data, 1, view(entry_));
    out_.close();
    body_.truncate(0);
    held_ = 0;
  }

  const Bytes name_;
  const Kind kind_;
  const std::vector<int64_t>& sizes_;
  Buffer<char> body_, entry_;
  size_t held_ = 0;
  FrameBuffer out_;
};

}  // namespace

FrameBuffer join_lists(const Frames& frames, Bytes name, std::optional<Bytes> separator, Pieces pieces,
                       const std::vector<int64_t>& sizes) {
  ListReader lists(name), separators(name);
  Kind kind = separator ? separators.read(*separator).kind : Kind::kNone;
  size_t size = 0;
  for (size_t row = 0; row < frames.count; ++row) {
    const Values values = lists.read(frames.payload(row));
    kind = common_kind(kind, values.kind);
    size += values.body.size();
  }
  const Values last = separator ? separators.read(*separator, kind) : Values{};
  Cutter cutter(name, kind, sizes);
  cutter.reserve(size + frames.count * last.body.size());
  for (size_t row = 0; row < frames.count; ++row) {
    Values values = lists.read(frames.payload(row), kind);
    const size_t count = size_t(pieces.counts[row]);
    take_first(values, std::min<size_t>(size_t(pieces.skipped[row]), values.count));
    const size_t own = std::min<size_t>(count, values.count);
    cutter.add(values, own);
    cutter.add(last, count - own);
  }
  return cutter.finish();
}

}  // namespace tfrebuild
