// What a cell of a text table looks like. A column's type follows from the traits of all its cells.
#pragma once

#include <string>
#include <vector>

#include "buffer.h"

namespace tfrebuild {

// `Trait` in core/formats/raw/cells.py says what each of these means.
enum Trait : uint32_t {
  kInteger = 1 << 0,
  kReal = 1 << 1,
  kWord = 1 << 2,
  kMissing = 1 << 3,
  kTruth = 1 << 4,
  kInfinite = 1 << 5,
  kObject = 1 << 6,
  kArray = 1 << 7,
  kPadded = 1 << 8,
  kHuge = 1 << 9,
  kPoint = 1 << 10,
  kComma = 1 << 11,
  kGrouped = 1 << 12,
  kFraction = 1 << 13,
  kCode = 1 << 14,
  kMoved = 1 << 15,
  kOverflows = 1 << 16,
  kLong = 1 << 17,
  kNearly = 1 << 18,
  kUntidy = 1 << 19,
  kPlus = 1 << 20,
  kOnePlace = 1 << 21,
  kTwoPlaces = 1 << 22,
  kEndsInZero = 1 << 23,
  kLikeRows = 1 << 24,
  kMinus = 1 << 25,
  kLikePhone = 1 << 26,
  kLikeHeader = 1 << 27,
};

// How a column's cells are spelt again before Arrow reads them. kJson makes a string of a value's own JSON.
enum class Spelling : uint8_t { kAsItIs, kText, kWhole, kReal, kJson };

// The cells of one column that have the same traits.
struct Tally {
  uint32_t traits;
  int64_t count;
  int32_t line;  // of the first, from 0
  std::string example;
};

struct Fault {
  int32_t line;
  std::string cause;
};

// What one block of whole rows holds.
struct BlockSurvey {
  int32_t lines = 0;
  int32_t blank_rows = 0;  // that have only separators, or that may be a single column's empty cells
  bool is_tidy = true;     // Arrow reads the block as it is
  Buffer<int32_t> row_lines;
  std::vector<Fault> faults;
  std::vector<std::pair<std::string, std::vector<Tally>>> columns;
  Buffer<char> tidied;
};

Bytes trimmed(Bytes cell);
uint32_t traits_of(Bytes cell);
// The same, and faster, because it may look past the cell to the end of the `block` that holds it.
uint32_t traits_within(Bytes cell, Bytes block);
void tally(std::vector<Tally>& tallies, uint32_t traits, int32_t line, Bytes cell);

// Appends a number in the form that Arrow reads. Returns false, and appends nothing, if the cell has no value.
bool put_number(Buffer<char>& to, Bytes cell, Spelling spelling);

}  // namespace tfrebuild
