// What a run of records says about each feature, in memory that does not grow with the records.
#pragma once

#include <limits>

#include "content.h"
#include "example.h"
#include "sum.h"

namespace tfrebuild {

template <typename T>
struct Range {
  T low = std::numeric_limits<T>::has_infinity ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();
  T high = std::numeric_limits<T>::has_infinity ? -low : std::numeric_limits<T>::lowest();

  // NaN compares false, and so is left out.
  void add(T value) {
    low = value < low ? value : low;
    high = value > high ? value : high;
  }
  bool empty() const { return low > high; }
};

// Counts short values: exactly while they are few, then as lower bounds (Misra-Gries).
class CommonValues {
 public:
  struct Item {
    uint64_t head, tail, count;  // up to 16 bytes, the first two and the size are the whole value
    std::string value;
  };

  explicit CommonValues(size_t capacity) : capacity_(capacity) {}
  void add(Bytes value);
  const std::vector<Item>& items() const { return items_; }
  bool exact() const { return exact_; }

 private:
  void add_new(Item item, size_t slot);
  void reindex(size_t slots);

  size_t capacity_;
  std::vector<Item> items_;
  std::vector<uint16_t> index_;  // an item's number plus one
  bool exact_ = true;
  int fruitless_purges_ = 0;
};

// One bit a file, counted from the profile's first.
using FileSet = std::vector<uint8_t>;

// A cell is a feature in one record, or one step of a feature list.
struct FeatureProfile {
  uint64_t present = 0, bytes = 0;
  uint64_t cells[4] = {};         // by Kind
  uint64_t first_record[4] = {};  // by Kind
  uint64_t empty_cells = 0;       // typed, with no values
  uint64_t long_cells = 0;        // with several values
  Range<uint32_t> length;         // of typed cells
  Range<uint32_t> steps;
  uint64_t contents[kContents] = {};
  Range<uint32_t> value_size;
  std::optional<Tensor> tensor;  // -1 for a size that varies, dtype 0 if dtype or rank does
  Range<uint32_t> width, height;
  uint32_t pixels = 0;  // see kDeepShift

  // With ProfileOptions::widening: the first integer that float32 cannot hold, and its record.
  std::optional<std::pair<int64_t, uint64_t>> inexact;
  Range<int64_t> ints;              // with either option
  std::vector<uint8_t> small_ints;  // with either option: a bit for each of the small numbers that occur

  // With ProfileOptions::values.
  Range<float> floats;
  uint64_t nans = 0;
  Sum sum;
  CommonValues common_bytes{2048}, common_ints{256};

  // Kept by Profile::end_file.
  struct Files {
    FileSet set;
    uint64_t counted = 0;  // cells or records, when the last file ended
    uint32_t first = 0;
  } files, files_by_kind[4], files_with_lists, files_with_inexact;
};

struct ProfileOptions {
  bool values = false;
  bool widening = false;
};

class Profile {
 public:
  explicit Profile(ProfileOptions options) : options_(options) {}

  // Adds the record that `parser` holds.
  void add(const Parser& parser, uint64_t record);

  // Says which file the records since the last call came from. The numbers must not fall.
  void end_file(uint32_t number);

  std::optional<uint32_t> first_file;
  std::vector<FeatureProfile> features, lists;  // by the parser's ids
  uint64_t sequence_records = 0;

 private:
  void add_cell(FeatureProfile& to, const Values& values, uint64_t record) const;
  // Gives a number that images of one size and one kind of pixels share, or 0 for any other value.
  uint64_t add_bytes(FeatureProfile& to, Bytes value) const;
  void add_ints(FeatureProfile& to, const Values& values, uint64_t record) const;

  ProfileOptions options_;
};

}  // namespace tfrebuild
