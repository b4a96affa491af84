// Parses Example and SequenceExample payloads as protobuf does, without copying their values.
//
// Four states stay apart: no entry (absent), Kind::kNone (kindless), count 0 (empty), and values.
// The last entry of a name wins, repeated sub-messages merge, and unknown fields are skipped.
#pragma once

#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include "marks.h"
#include "wire.h"

namespace tfrebuild {

constexpr size_t kMaxFeatures = 100000;

// The numbers are the fields of the Feature message.
enum class Kind : uint8_t { kNone = 0, kBytes = 1, kFloat = 2, kInt64 = 3 };

// A Feature that stands for an empty list whose kind only other records show. It is an unknown field to protobuf, and
// is written only between steps, on the way to an output of columns. It is read as Kind::kNone with this body.
constexpr Bytes kEmptyList{"\x22\x00", 2};

constexpr uint64_t kHighBits = 0x8080808080808080u;

// The value of a varint of up to eight bytes, with nothing after it.
inline uint64_t joined_sevens(uint64_t word) {
  word = (word & 0x007f007f007f007fu) | (word & 0x7f007f007f007f00u) >> 1;
  word = (word & 0x00003fff00003fffu) | (word & 0x3fff00003fff0000u) >> 2;
  return (word & 0x000000000fffffffu) | (word & 0x0fffffff00000000u) >> 4;
}

// One Feature. However it was encoded, `body` is packed numbers or a run of bytes fields.
// The parser's have seven readable bytes before `body`, so that numbers are read a word at a time.
struct Values {
  Kind kind = Kind::kNone;
  uint32_t count = 0;
  Bytes body;

  float float_at(size_t i) const { return load<float>(body.data() + 4 * i); }

  template <typename Visit>
  void each_int(Visit visit) const {
    const char *at = body.data(), *const end = at + body.size();
    // A long list, such as token ids: the ends of many values are found at once, so that none waits for the one before.
    while (end - at >= 64 + 8) {
      size_t first = 0;
      for (uint64_t ends = varint_ends(at); ends; ends &= ends - 1) {
        const size_t last = size_t(__builtin_ctzll(ends));
        uint64_t value = joined_sevens(load<uint64_t>(at + first) & ~uint64_t{0} >> (56 - 8 * (last - first)) % 64);
        if (last - first >= 8) Cursor({at + first, last + 1 - first}).varint(value);
        visit(int64_t(value));
        first = last + 1;
      }
      at += first;
    }
    while (at != end) {
      const char* from = std::min(at, end - 8);
      uint64_t value = load<uint64_t>(from) >> 8 * (at - from);
      if (const uint64_t ends = ~value & kHighBits) {
        // The length is as good as random, so no branch may depend on it.
        value = joined_sevens(value & (ends ^ (ends - 1)));
        at += __builtin_ctzll(ends) / 8 + 1;
      } else {
        Cursor cursor({at, size_t(end - at)});
        cursor.varint(value);
        at = cursor.at();
      }
      visit(int64_t(value));
    }
  }

  template <typename Visit>
  void each_bytes(Visit visit) const {
    uint32_t tag;
    Bytes value;
    for (Cursor cursor(body); cursor.tag(tag) && cursor.delimited(value);) visit(value);
  }
};

struct Entry {
  uint32_t id;  // see Section::name
  uint32_t first_step, steps;  // of a feature list
  Bytes name;
  Bytes raw;      // the map entry's message
  Values values;  // of a feature
};

// The features, or the feature lists, of the current record. Ids stay the same across records.
class Section {
 public:
  const Entry* begin() const { return entries_.data(); }
  const Entry* end() const { return begin() + entries_.size(); }
  const std::string& name(uint32_t id) const { return names_[id]; }
  size_t names() const { return names_.size(); }
  uint32_t id_of(Bytes name);

  const Entry* find(uint32_t id) const {
    return slots_[id].record == record_ ? &entries_[slots_[id].entry] : nullptr;
  }

 private:
  friend class Parser;

  struct Slot {
    Bytes name;
    uint64_t record = 0;
    uint32_t entry = 0;
    uint32_t successor = 0;  // names mostly repeat in the same order, which saves hashing them
  };

  void clear();
  bool resolve();

  Buffer<Entry> entries_;
  std::deque<std::string> names_;
  std::vector<Slot> slots_;
  std::unordered_map<Bytes, uint32_t> ids_;
  uint32_t first_ = 0;
  uint64_t record_ = 1;
  bool as_expected_ = false;  // the last record's names came in the order that `successor` foretold
};

enum class Verdict {
  kExample,
  kMalformed,  // protobuf refuses it
  kLookalike,  // it parses, but has unknown fields or unprintable names, and no typed feature
};

class Parser {
 public:
  Section features, lists;

  // Leaves both sections empty unless the verdict is kExample.
  Verdict parse(Bytes payload);

  Section& section(bool sequence) { return sequence ? lists : features; }
  const Section& section(bool sequence) const { return sequence ? lists : features; }
  bool has_lists_field() const { return has_lists_field_; }
  const Values& step(const Entry& list, size_t i) const { return steps_[list.first_step + i]; }
  const std::vector<Bytes>& unknown_top_level() const { return unknown_top_level_; }

 private:
  class Merger;

  // What an entry is likely to begin with: its name's field, and then the headers of a feature of its kind.
  struct Expected {
    uint64_t name[2], mask[2];  // the first 16 bytes of the field
    uint64_t headers;           // of a body of no bytes
    uint32_t size;              // of the entry, likewise
  };

  bool parse_as_expected(Bytes payload);
  void expect_the_same();
  Verdict judge(Bytes payload);
  bool parse_map(Bytes message, bool sequence);
  bool parse_entry(Entry& entry, bool sequence);
  bool parse_steps(Bytes message);
  bool skip(Cursor& cursor, uint32_t tag, int depth);

  std::vector<Expected> expected_;  // one for each of `features`, or none
  std::vector<Values> steps_;
  std::vector<Bytes> unknown_top_level_;
  std::deque<Buffer<char>> rewritten_;  // bodies of oddly encoded features
  bool has_lists_field_ = false, has_unknown_ = false;
};

// Writing, in protobuf's usual encoding.
void put_feature(Buffer<char>& to, uint32_t field, const Values& values);
void put_entry(Buffer<char>& to, Bytes name, const Values& values);
// `steps` is a run of put_feature(…, 1, …).
void put_list_entry(Buffer<char>& to, Bytes name, Bytes steps);

}  // namespace tfrebuild
