// Counts of 64-bit keys, which lose as few of their last bits as leaves `most` of them.
#pragma once

#include <vector>

#include "buffer.h"

namespace tfrebuild {

// An integer that sorts as the number does.
inline int64_t number_key(double number) {
  number += 0.0;  // makes -0.0 into 0.0
  const auto bits = load<int64_t>(reinterpret_cast<const char*>(&number));
  return bits ^ ((bits >> 63) & INT64_MAX);
}

class Bins {
 public:
  using Bin = std::pair<int64_t, int64_t>;  // a key without the lost bits, and its count

  // `bins` are ascending, and no more than `most`.
  Bins(std::vector<Bin> bins, int lost_bits, size_t most);

  void add(int64_t whole_key, int64_t count) {
    const int64_t key = whole_key >> lost_bits_;
    size_t slot = slot_of(key);
    for (; index_[slot]; slot = (slot + 1) % kSlots) {
      if (Bin& bin = bins_[index_[slot] - 1]; bin.first == key) {
        bin.second += count;
        return;
      }
    }
    bins_.emplace_back(key, count);
    index_[slot] = uint16_t(bins_.size());
    if (bins_.size() == 2 * most_) {
      settle();
      reindex();
    }
  }

  // Nothing may be added afterwards.
  const std::vector<Bin>& finish();
  int lost_bits() const { return lost_bits_; }

  static constexpr size_t kSlots = 1 << 15;

 private:
  static size_t slot_of(int64_t key) { return uint64_t(key) * 0x9e3779b97f4a7c15u >> 49; }
  void settle();
  void reindex();

  std::vector<Bin> bins_;
  std::vector<uint16_t> index_;  // a bin's number plus one
  size_t sorted_, most_;
  int lost_bits_;
};

}  // namespace tfrebuild
