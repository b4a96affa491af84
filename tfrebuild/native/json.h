// Checks JSON lines one by one, and tallies what each field holds. Arrow's reader stops at the first fault, turns large
// integers into floats and dates into times, and recurses without a limit, so it gets sound lines and settled types.
#pragma once

#include <map>

#include "cells.h"

namespace tfrebuild {

// A field's path has this before each key, which is spelt as in the file, and the other for the items of an array.
constexpr char kKeyMark = '\1', kItemMark = '\2';

struct JsonLimits {
  size_t depth, fields;
};

// Without `spellings` it tallies the fields. With them, by path, it writes the sound lines to `tidied` instead.
BlockSurvey survey_json(Bytes data, JsonLimits limits, const std::map<std::string, Spelling>* spellings);

// The sound lines, trimmed, with the keys at these paths spelt anew, quotes and all. An empty key drops its field.
// With `compacts` they also lose the spaces between their values.
Buffer<char> edit_json(Bytes data, JsonLimits limits, const std::map<std::string, std::string>& keys, bool compacts);

struct TextColumn {
  StringBuffer strings;
  Buffer<bool> known;
};

struct CutLines {
  Buffer<char> rest;
  std::vector<TextColumn> texts;
};

// Takes the fields at these paths out of the sound lines. Those in `texts` hold strings, and become columns.
CutLines cut_json(Bytes data, JsonLimits limits, const std::vector<std::string>& dropped,
                  const std::vector<std::string>& texts);

// The innermost values of JSON texts, without the nulls. A text that is no JSON counts as a string.
struct JsonLeaves {
  enum Kind : uint8_t { kText, kInt64, kFloat64 };  // true is 1, and a longer integer is text after a zero byte

  Buffer<int64_t> owners;  // the number of each one's text
  StringBuffer paths;      // its keys, unescaped, each after a slash
  StringBuffer places;     // for each array that it lies in, its index and that array's length, as uint32
  Buffer<uint8_t> kinds;
  StringBuffer values;
};
JsonLeaves json_leaves(const Strings& texts, size_t depth);

// Whether all of these are JSON.
bool are_json(const Strings& texts, size_t depth);

// Puts the items of an array on a line each, without changing the size. `data` starts between two items. Returns how
// many bytes are whole items, and whether the array ends there.
std::pair<size_t, bool> items_as_lines(char* data, size_t size);

// Likewise for objects that follow each other, and that may each have several lines. Returns how many bytes are whole.
size_t objects_as_lines(char* data, size_t size);

// Where the array or object starts that the first object has under this key, which has its quotes. Otherwise 0.
size_t start_of_value(Bytes data, Bytes key);

// Appends `text` as a JSON string.
void put_json_string(Buffer<char>& to, Bytes text);

}  // namespace tfrebuild
