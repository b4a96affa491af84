#include "example.h"

#include <stdexcept>

#include "content.h"

namespace tfrebuild {
namespace {

inline uint32_t count_marks(uint64_t marks) { return uint32_t((marks >> 7) * 0x0101010101010101u >> 56); }

// For a long list, such as token ids: counts whole varints in 64 bytes at a time, and takes them off.
inline bool count_many_varints(Bytes& body, uint32_t& count) {
  while (body.size() > 64) {
    const uint64_t ends = varint_ends(body.data());
    uint64_t runs = ~ends & ~ends >> 1;  // each step doubles the bytes in a row that have no end
    runs &= runs >> 2;
    if (runs & runs >> 4 & runs >> 6) return false;  // ten of them
    count += uint32_t(__builtin_popcountll(ends));
    body.remove_prefix(size_t(64 - __builtin_clzll(ends)));
  }
  return true;
}

// Counts packed varints eight bytes at a time. It reads up to 7 bytes before `body`, which the
// headers of the enclosing messages always supply.
inline bool count_varints(Bytes body, uint32_t& count) {
  count = 0;
  if (body.empty()) return true;
  if (uint8_t(body.back()) >= 0x80 || !count_many_varints(body, count)) return false;
  const size_t head = (body.size() - 1) % 8 + 1;
  const uint64_t outside = (uint64_t{1} << (8 * (8 - head))) - 1;
  uint64_t ends = ~load<uint64_t>(body.data() + head - 8) & kHighBits & ~outside;
  count += count_marks(ends);
  if (body.size() == head) return true;
  size_t pending = ends ? size_t(__builtin_clzll(ends)) / 8 : head;
  bool too_long = false;
  for (size_t at = head; at < body.size(); at += 8) {
    ends = ~load<uint64_t>(body.data() + at) & kHighBits;
    count += count_marks(ends);
    too_long |= pending + (ends ? size_t(__builtin_ctzll(ends)) / 8 : 8) >= 10;
    pending = ends ? size_t(__builtin_clzll(ends)) / 8 : pending + 8;
  }
  return !too_long;
}

// Whether `message` is exactly one delimited field with this tag.
inline bool sole_field(Bytes message, uint32_t tag, Bytes& body) {
  if (message.size() < 2 || uint8_t(message[0]) != tag) return false;
  Cursor cursor({message.data() + 1, message.size() - 1});
  return cursor.delimited(body) && cursor.done();
}

// The encoding that nearly every writer gives a Feature. False sends it down the general path.
inline bool parse_usual_feature(Bytes message, Values& values) {
  if (message.empty()) {
    values = {};
    return true;
  }
  const uint32_t tag = uint8_t(message[0]);
  Bytes list;
  if (!sole_field(message, tag, list)) return false;
  values.count = 0;
  values.body = list;
  switch (tag) {
    case tag_of(1): {
      values.kind = Kind::kBytes;
      Bytes value;
      for (Cursor cursor(list); !cursor.done(); ++values.count) {
        if (!cursor.fixed(1, value) || uint8_t(value[0]) != tag_of(1) || !cursor.delimited(value)) return false;
      }
      return true;
    }
    case tag_of(2):
      values.kind = Kind::kFloat;
      if (!list.empty() && !sole_field(list, tag_of(1), values.body)) return false;
      values.count = uint32_t(values.body.size() / 4);
      return values.body.size() % 4 == 0;
    case tag_of(3):
      values.kind = Kind::kInt64;
      return list.empty() || (sole_field(list, tag_of(1), values.body) && count_varints(values.body, values.count));
    default:
      values = {Kind::kNone, 0, message};
      return message == kEmptyList;
  }
}

// Most entries are under 128 bytes and hold one run of values. Then every length is one byte and
// follows from the entry's own, so one comparison checks all that lies between name and values.
inline bool parse_short_feature(const char* at, size_t size, Values& values) {
  constexpr size_t kHeaders = 6;
  if (size < kHeaders || size >= 0x80) return false;
  const uint64_t headers = load<uint64_t>(at - 2) >> 16, kind_tag = headers >> 16 & 0xff;
  const uint64_t expected = tag_of(2) | (size - 2) << 8 | kind_tag << 16 | (size - 4) << 24 |
                            uint64_t{tag_of(1)} << 32 | (size - kHeaders) << 40;
  if (headers != expected) return false;
  const Bytes body(at + kHeaders, size - kHeaders);
  switch (kind_tag) {
    case tag_of(1):
      values = {Kind::kBytes, 1, {body.data() - 2, body.size() + 2}};
      return true;
    case tag_of(2):
      values = {Kind::kFloat, uint32_t(body.size() / 4), body};
      return body.size() % 4 == 0;
    case tag_of(3):
      values.kind = Kind::kInt64;
      values.body = body;
      return count_varints(body, values.count);
    default:
      return false;
  }
}

inline bool parse_usual_entry(Entry& entry) {
  const Bytes raw = entry.raw;
  if (raw.size() < 4 || uint8_t(raw[0]) != tag_of(1)) return false;
  const size_t name_size = uint8_t(raw[1]);
  if (name_size >= 0x80 || name_size + 2 > raw.size()) return false;
  entry.name = {raw.data() + 2, name_size};
  const Bytes rest(raw.data() + 2 + name_size, raw.size() - 2 - name_size);
  Bytes feature;
  return parse_short_feature(rest.data(), rest.size(), entry.values) ||
         (sole_field(rest, tag_of(2), feature) && parse_usual_feature(feature, entry.values));
}

// Short names are compared without a call to memcmp.
inline bool same_name(Bytes a, Bytes b) {
  const size_t size = a.size();
  if (size != b.size()) return false;
  if (size > 8) return a == b;
  if (size >= 4) {
    return load<uint32_t>(a.data()) == load<uint32_t>(b.data()) &&
           load<uint32_t>(a.data() + size - 4) == load<uint32_t>(b.data() + size - 4);
  }
  return size == 0 || (a[0] == b[0] && a[size / 2] == b[size / 2] && a[size - 1] == b[size - 1]);
}

bool has_controls(Bytes name) {
  return std::any_of(name.begin(), name.end(), [](char c) { return uint8_t(c) < 0x20; });
}

size_t list_size(const Values& values) {
  return values.kind == Kind::kBytes || values.body.empty() ? values.body.size() : field_size(values.body.size());
}

size_t feature_size(const Values& values) {
  return values.kind == Kind::kNone ? values.body.size() : field_size(list_size(values));
}

}  // namespace

uint32_t Section::id_of(Bytes name) {
  if (const auto found = ids_.find(name); found != ids_.end()) return found->second;
  if (names_.size() >= kMaxFeatures) {
    throw std::length_error("there are more than 100,000 distinct feature names, which is the limit");
  }
  const uint32_t id = uint32_t(names_.size());
  slots_.push_back({names_.emplace_back(name)});
  ids_.emplace(names_.back(), id);
  return id;
}

void Section::clear() {
  entries_.truncate(0);
  ++record_;
}

bool Section::resolve() {
  uint32_t kept = 0, expected = first_, previous = 0;
  const size_t count = entries_.size();
  as_expected_ = true;
  for (size_t i = 0; i < count; ++i) {
    Entry& entry = entries_[i];
    uint32_t id = expected;
    if (slots_.empty() || !same_name(slots_[id].name, entry.name)) {
      if (!is_utf8(entry.name)) return false;
      id = id_of(entry.name);
      as_expected_ = false;
      (i ? slots_[previous].successor : first_) = id;
    }
    entry.id = previous = id;
    Slot& slot = slots_[id];
    expected = slot.successor;
    if (slot.record != record_) {
      slot.record = record_;
      slot.entry = kept++;
    }
    if (slot.entry != i) entries_[slot.entry] = entry;
  }
  as_expected_ &= kept == count;
  entries_.truncate(kept);
  return true;
}

// Merges any number of Feature messages, in any legal encoding, into the usual form.
class Parser::Merger {
 public:
  explicit Merger(Parser& parser) : parser_(parser) {}

  bool merge(Bytes message, int depth) {
    uint32_t tag;
    Bytes list;
    for (Cursor cursor(message); !cursor.done();) {
      if (!cursor.tag(tag)) return false;
      if (tag != tag_of(1) && tag != tag_of(2) && tag != tag_of(3)) {
        if (!parser_.skip(cursor, tag, depth)) return false;
        continue;
      }
      if (Kind(tag >> 3) != values_.kind) {
        values_ = {Kind(tag >> 3), 0, {}};
        body_.truncate(0);
      }
      if (!cursor.delimited(list) || !merge_list(list, depth + 1)) return false;
    }
    return true;
  }

  Values finish() {
    Buffer<char>& kept = parser_.rewritten_.emplace_back();
    store(kept.extend(8), uint64_t{0});
    append(kept, view(body_));
    values_.body = view(kept).substr(8);
    return values_;
  }

 private:
  bool merge_list(Bytes list, int depth) {
    uint32_t tag;
    for (Cursor cursor(list); !cursor.done();) {
      if (!cursor.tag(tag) || !merge_field(cursor, tag, depth)) return false;
    }
    return true;
  }

  bool merge_field(Cursor& cursor, uint32_t tag, int depth) {
    Bytes bytes;
    if (tag == tag_of(1)) return cursor.delimited(bytes) && add(bytes);
    if (tag == tag_of(1, kFixed32) && values_.kind == Kind::kFloat) return cursor.fixed(4, bytes) && add(bytes);
    if (tag == tag_of(1, kVarint) && values_.kind == Kind::kInt64) {
      const char* start = cursor.at();
      return cursor.skip(tag, depth) && add({start, size_t(cursor.at() - start)});
    }
    return parser_.skip(cursor, tag, depth);
  }

  bool add(Bytes bytes) {
    uint32_t count = 1;
    if (values_.kind == Kind::kBytes) {
      put_header(body_, 1, bytes.size());
    } else if (values_.kind == Kind::kFloat) {
      if (bytes.size() % 4) return false;
      count = uint32_t(bytes.size() / 4);
    } else if (!count_varints(bytes, count)) {
      return false;
    }
    append(body_, bytes);
    values_.count += count;
    return true;
  }

  Parser& parser_;
  Values values_;
  Buffer<char> body_;
};

bool Parser::skip(Cursor& cursor, uint32_t tag, int depth) {
  has_unknown_ = true;
  return cursor.skip(tag, depth);
}

bool Parser::parse_steps(Bytes message) {
  uint32_t tag;
  Bytes feature;
  for (Cursor cursor(message); !cursor.done();) {
    if (!cursor.tag(tag)) return false;
    if (tag != tag_of(1)) {
      if (!skip(cursor, tag, 3)) return false;
      continue;
    }
    if (!cursor.delimited(feature)) return false;
    if (parse_usual_feature(feature, steps_.emplace_back())) continue;
    Merger merger(*this);
    if (!merger.merge(feature, 4)) return false;
    steps_.back() = merger.finish();
  }
  return true;
}

bool Parser::parse_entry(Entry& entry, bool sequence) {
  Merger merger(*this);
  entry.name = {};
  entry.first_step = uint32_t(steps_.size());
  uint32_t tag;
  Bytes value;
  for (Cursor cursor(entry.raw); !cursor.done();) {
    if (!cursor.tag(tag)) return false;
    if (tag == tag_of(1)) {
      if (!cursor.delimited(entry.name) || !is_utf8(entry.name)) return false;  // even one that a later name replaces
    } else if (tag == tag_of(2)) {
      if (!cursor.delimited(value) || !(sequence ? parse_steps(value) : merger.merge(value, 3))) return false;
    } else if (!skip(cursor, tag, 2)) {
      return false;
    }
  }
  entry.steps = uint32_t(steps_.size()) - entry.first_step;
  entry.values = sequence ? Values{} : merger.finish();
  return true;
}

bool Parser::parse_map(Bytes message, bool sequence) {
  Buffer<Entry>& entries = section(sequence).entries_;
  uint32_t tag;
  for (Cursor cursor(message); !cursor.done();) {
    if (!cursor.tag(tag)) return false;
    if (tag != tag_of(1)) {
      Cursor rest = cursor;  // a copy, so that `cursor` can stay in registers
      if (!skip(rest, tag, 1)) return false;
      cursor = rest;
      continue;
    }
    Entry& entry = *entries.extend(1);
    if (!cursor.delimited(entry.raw)) return false;
    if ((sequence || !parse_usual_entry(entry)) && !parse_entry(entry, sequence)) return false;
  }
  return true;
}

Verdict Parser::judge(Bytes payload) {
  uint32_t tag;
  Bytes message;
  for (Cursor cursor(payload); !cursor.done();) {
    const char* start = cursor.at();
    if (!cursor.tag(tag)) return Verdict::kMalformed;
    if (tag == tag_of(1) || tag == tag_of(2)) {
      has_lists_field_ |= tag == tag_of(2);
      if (!cursor.delimited(message) || !parse_map(message, tag == tag_of(2))) return Verdict::kMalformed;
    } else {
      if (!skip(cursor, tag, 0)) return Verdict::kMalformed;
      unknown_top_level_.emplace_back(start, size_t(cursor.at() - start));
    }
  }
  const auto typed = [](const Values& values) { return values.kind != Kind::kNone; };
  if (std::none_of(features.begin(), features.end(), [&](const Entry& entry) { return typed(entry.values); }) &&
      std::none_of(steps_.begin(), steps_.end(), typed)) {
    bool odd = has_unknown_;
    for (const Section* part : {&features, &lists}) {
      for (const Entry& entry : *part) {
        if (!is_utf8(entry.name)) return Verdict::kMalformed;
        odd |= has_controls(entry.name);
      }
    }
    if (odd) return Verdict::kLookalike;
  }
  return features.resolve() && lists.resolve() ? Verdict::kExample : Verdict::kMalformed;
}

// Nearly every record has the names and kinds of the one before, in the same order. This checks that guess with a
// few comparisons an entry, and changes only where the entries' values are. False sends it down the general path.
bool Parser::parse_as_expected(Bytes payload) {
  Bytes message;
  if (!sole_field(payload, tag_of(1), message)) return false;
  const char *at = message.data(), *const end = at + message.size();
  Entry* entry = features.entries_.data();
  for (const Expected& expected : expected_) {
    // A short entry's lengths are one byte each, and all grow with the body.
    const size_t left = size_t(end - at), size = left < 18 ? 0 : uint8_t(at[1]), body_size = size - expected.size;
    if (size >= expected.size && size < 0x80 && size + 2 <= left &&
        !((uint8_t(at[0]) ^ tag_of(1)) | ((load<uint64_t>(at + 2) ^ expected.name[0]) & expected.mask[0]) |
          ((load<uint64_t>(at + 10) ^ expected.name[1]) & expected.mask[1]) |
          ((load<uint64_t>(at + expected.size - 6) >> 16) ^ (expected.headers + body_size * 0x010001000100u))) &&
        (entry->name.size() <= 14 || !std::memcmp(at + 4, entry->name.data(), entry->name.size()))) {
      const char* body = at + 2 + expected.size;
      Values& values = entry->values;
      entry->raw = {at + 2, size};
      if (values.kind == Kind::kBytes) {
        values.count = 1;
        values.body = {body - 2, body_size + 2};
      } else if (values.kind == Kind::kFloat) {
        values.count = uint32_t(body_size / 4);
        values.body = {body, body_size};
        if (body_size % 4) return false;
      } else {
        values.body = {body, body_size};
        if (!count_varints(values.body, values.count)) return false;
      }
      at += size + 2;
    } else {
      Entry found = *entry;
      if (!left || uint8_t(*at) != tag_of(1)) return false;
      Cursor cursor({at + 1, left - 1});
      if (!cursor.delimited(found.raw) || !parse_usual_entry(found) || !same_name(found.name, entry->name) ||
          found.values.kind != entry->values.kind) {
        return false;
      }
      entry->raw = found.raw;
      entry->values = found.values;
      at = cursor.at();
    }
    ++entry;
  }
  return at == end;
}

void Parser::expect_the_same() {
  for (size_t i = 0; i < features.entries_.size(); ++i) {
    Entry& entry = features.entries_[i];
    entry.name = features.name(entry.id);  // the record's own bytes will be gone
    char field[16] = {char(tag_of(1)), char(entry.name.size())}, mask[16] = {};
    std::memset(mask, 0xff, 2 + entry.name.copy(field + 2, 14));
    Expected& expected = expected_.emplace_back();
    std::memcpy(expected.name, field, 16);
    std::memcpy(expected.mask, mask, 16);
    expected.headers = tag_of(2) | 4 << 8 | tag_of(uint32_t(entry.values.kind)) << 16 | 2 << 24 | uint64_t{tag_of(1)} << 32;
    expected.size = entry.values.kind == Kind::kNone ? UINT32_MAX : uint32_t(entry.name.size() + 8);
  }
}

Verdict Parser::parse(Bytes payload) {
  if (!expected_.empty() && parse_as_expected(payload)) return Verdict::kExample;
  expected_.clear();
  features.clear();
  lists.clear();
  steps_.clear();
  unknown_top_level_.clear();
  if (!rewritten_.empty()) rewritten_.clear();
  has_lists_field_ = has_unknown_ = false;
  const Verdict verdict = judge(payload);
  if (verdict != Verdict::kExample) {
    features.clear();
    lists.clear();
  } else if (features.as_expected_ && !has_lists_field_ && !has_unknown_) {
    expect_the_same();
  }
  return verdict;
}

void put_feature(Buffer<char>& to, uint32_t field, const Values& values) {
  put_header(to, field, feature_size(values));
  if (values.kind == Kind::kNone) return append(to, values.body);
  put_header(to, uint32_t(values.kind), list_size(values));
  if (values.kind != Kind::kBytes && !values.body.empty()) put_header(to, 1, values.body.size());
  append(to, values.body);
}

void put_entry(Buffer<char>& to, Bytes name, const Values& values) {
  put_header(to, 1, field_size(name.size()) + field_size(feature_size(values)));
  put_field(to, 1, name);
  put_feature(to, 2, values);
}

void put_list_entry(Buffer<char>& to, Bytes name, Bytes steps) {
  put_header(to, 1, field_size(name.size()) + field_size(steps.size()));
  put_field(to, 1, name);
  put_field(to, 2, steps);
}

}  // namespace tfrebuild
