// A hash index over byte strings that is built once and then read from any number of threads.
#pragma once

#include <vector>

#include "hash.h"

namespace tfrebuild {

class KeyIndex {
 public:
  // `keys` must outlive the index.
  explicit KeyIndex(Strings keys) : keys_(keys) {
    size_t slots = 16;
    while (slots < 2 * keys.count) slots *= 2;
    slots_.resize(slots);
    visit(keys, [this](size_t row, size_t slot, uint32_t check) {
      if (slots_[slot].row < 0) slots_[slot] = {check, int32_t(row)};
    });
  }

  // For each of `wanted`, the first row that holds it, or -1.
  Buffer<int32_t> find(Strings wanted) const {
    Buffer<int32_t> rows;
    rows.reserve(wanted.count);
    visit(wanted, [&](size_t, size_t slot, uint32_t) { rows.push(slots_[slot].row); });
    return rows;
  }

 private:
  struct Slot {
    uint32_t check = 0;
    int32_t row = -1;
  };

  // Calls back with each key's slot, or the free slot where it belongs.
  template <typename Found>
  void visit(Strings wanted, Found found) const {
    constexpr size_t kAhead = 32;  // slots are fetched in groups, since nearly each misses the cache
    const size_t mask = slots_.size() - 1;
    uint64_t hashes[kAhead];
    for (size_t first = 0; first < wanted.count; first += kAhead) {
      const size_t count = std::min(kAhead, wanted.count - first);
      for (size_t i = 0; i < count; ++i) {
        hashes[i] = hash_bytes(wanted[first + i], 0);
        __builtin_prefetch(&slots_[hashes[i] & mask]);
      }
      for (size_t i = 0; i < count; ++i) {
        const uint32_t check = uint32_t(hashes[i] >> 32);
        size_t slot = hashes[i] & mask;
        while (slots_[slot].row >= 0 &&
               (slots_[slot].check != check || keys_[size_t(slots_[slot].row)] != wanted[first + i])) {
          slot = (slot + 1) & mask;
        }
        found(first + i, slot, check);
      }
    }
  }

  Strings keys_;
  std::vector<Slot> slots_;
};

}  // namespace tfrebuild
