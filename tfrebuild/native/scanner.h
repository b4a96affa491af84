// One walk over a batch that profiles it, decodes chosen features to Arrow's layout, and digests it.
#pragma once

#include "frames.h"
#include "hash.h"
#include "profile.h"

namespace tfrebuild {

struct ColumnName {
  std::string name;
  bool sequence;
};

// Cell `i` holds the values [offsets[i], offsets[i + 1]). A feature has one cell a record; a feature
// list has the cells [step_offsets[r], step_offsets[r + 1]). Integers that meet floats become
// floats. Numbers that meet bytes are left out, and `kinds` tells the caller so.
struct Column {
  Kind kind = Kind::kNone;
  uint8_t kinds = 0;      // bit `k` is set if Kind `k` occurred
  Buffer<bool> typed;     // false: absent or kindless, but for kEmptyList
  Buffer<int32_t> offsets;
  Buffer<bool> present;   // feature lists only
  Buffer<int32_t> step_offsets;
  const bool zeroes_ints;  // and then `ints` stays empty
  Buffer<int64_t> ints;
  Buffer<float> floats;
  StringBuffer strings;

  Column(size_t rows, bool zeroes);
  void add_cell(const Values& values);
  void add_absent(size_t cells);

 private:
  bool accept(Kind next);
  int32_t values_ = 0;
};

struct Scanned {
  std::vector<Column> columns;
  Buffer<int64_t> foreign;  // rows that are neither Example nor SequenceExample
  Buffer<Digest> digests;
};

class Scanner {
 public:
  // Digests are equal for records with the same features and values, however they were encoded.
  // With `zeroes_ints` every integer reads as 0, which spares decoding them where only their number matters.
  Scanner(const std::vector<ColumnName>& columns, std::optional<ProfileOptions> profile, bool digests,
          bool zeroes_ints = false);

  // `files` has the number and the count of records of each whole file, if the frames are those of several.
  using Files = std::vector<std::pair<uint32_t, size_t>>;
  Scanned scan(const Frames& frames, uint64_t first_record, const Files& files = {});
  void end_file(uint32_t number) { profile_.end_file(number); }

  // What was scanned since the last call.
  Profile take_profile();
  const Parser& parser() const { return parser_; }

 private:
  void project(std::vector<Column>& columns, size_t row) const;
  Digest digest_record();
  Digest digest_cell(const Values& values, Digest key);

  Parser parser_;
  std::vector<std::pair<uint32_t, bool>> wanted_;
  std::vector<size_t> string_bytes_;  // of each column in the last batch, to spare the next from growing by steps
  std::optional<ProfileOptions> options_;
  Profile profile_;
  bool digests_, zeroes_ints_;
  Buffer<int64_t> scratch_;
};

}  // namespace tfrebuild
