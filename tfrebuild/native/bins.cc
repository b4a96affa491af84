#include "bins.h"

#include <functional>

namespace tfrebuild {

Bins::Bins(std::vector<Bin> bins, int lost_bits, size_t most)
    : bins_(std::move(bins)), sorted_(bins_.size()), most_(most), lost_bits_(lost_bits) {
  reindex();
}

void Bins::reindex() {
  index_.assign(kSlots, 0);
  for (size_t i = 0; i < bins_.size(); ++i) {
    size_t slot = slot_of(bins_[i].first);
    while (index_[slot]) slot = (slot + 1) % kSlots;
    index_[slot] = uint16_t(i + 1);
  }
}

void Bins::settle() {
  std::sort(bins_.begin() + sorted_, bins_.end());
  std::inplace_merge(bins_.begin(), bins_.begin() + sorted_, bins_.end());
  if (bins_.size() > most_) {
    // Neighbours stay apart while a bit in which they differ is left.
    std::vector<uint64_t> gaps(bins_.size() - 1);
    for (size_t i = 0; i < gaps.size(); ++i) gaps[i] = uint64_t(bins_[i].first ^ bins_[i + 1].first);
    std::nth_element(gaps.begin(), gaps.begin() + (most_ - 1), gaps.end(), std::greater());
    const int more = 64 - __builtin_clzll(gaps[most_ - 1]);
    size_t kept = 0;
    for (const Bin& bin : bins_) {
      const Bin coarse{bin.first >> more, bin.second};
      if (kept && bins_[kept - 1].first == coarse.first) {
        bins_[kept - 1].second += coarse.second;
      } else {
        bins_[kept++] = coarse;
      }
    }
    bins_.resize(kept);
    lost_bits_ += more;
  }
  sorted_ = bins_.size();
}

const std::vector<Bins::Bin>& Bins::finish() {
  settle();
  return bins_;
}

}  // namespace tfrebuild
