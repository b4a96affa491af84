// Words and their n-grams, for near-duplicates and contamination. The hashes decide which records stay, so they can
// never change.
#pragma once

#include <unordered_map>
#include <vector>

#include "hash.h"

namespace tfrebuild {

// What each code point is, and what it becomes when case is ignored. core/expressions/rules/words.py builds the table.
struct Alphabet {
  enum Role : uint32_t { kSeparator = 0, kLetter = 1, kWordByItself = 2, kMark = 3 };
  struct Character {
    uint32_t role, folded[3];  // unused places are 0
  };

  const Character* characters;
  size_t count;

  // Appends a hash for each word.
  void split(Bytes text, Buffer<uint64_t>& words) const;
};

// For each text, `bands` keys. Two texts share a given one with probability J^rows, where J is the Jaccard index of
// their n-grams. A text shorter than `n` words shares its keys only with its equals.
Buffer<uint64_t> band_keys(const Alphabet& alphabet, const Strings& texts, size_t n, size_t bands, size_t rows);

// Every run of `n` words in some texts, and all the words of each shorter one.
class NgramSet {
 public:
  NgramSet(const Alphabet& alphabet, const Strings& texts, size_t n);

  // For each text, the number of the first of those texts that has its first such run, or -1 if it has none.
  Buffer<int64_t> sources_in(const Alphabet& alphabet, const Strings& texts) const;

 private:
  struct Slot {
    uint32_t check = 0, end = 0;  // half of the n-gram's hash, and where it ends in `words_`; 0 if the slot is free
  };

  // Where the n-gram is, or else where it would go.
  size_t slot_of(uint64_t hash, const uint64_t* words) const;

  // Like `Slot::end`, of a short text that these words hold.
  uint32_t short_text_in(const Buffer<uint64_t>& words) const;

  size_t n_;
  std::unordered_map<uint64_t, uint32_t> starts_;  // a hash of each start of a short text; its end, if it is all of one
  Buffer<uint64_t> words_;
  std::vector<size_t> bounds_{0};  // of the texts in `words_`
  std::vector<Slot> slots_;
};

}  // namespace tfrebuild
