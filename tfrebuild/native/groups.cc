#include "groups.h"

#include <numeric>

#include "hash.h"

namespace tfrebuild {
namespace {

constexpr size_t kSwapTrials = 200000;
constexpr int kSweeps = 4;
constexpr double kNoticeable = 1e-9;

// Tracks chi-squared between what the splits hold and what they should hold.
class Imbalance {
 public:
  Imbalance(const Groups& groups, const std::vector<double>& shares) : groups_(groups), shares_(shares) {
    sizes.resize(groups.size);
    for (size_t group = 0; group < groups.size; ++group) {
      for (int64_t i = groups.offsets[group]; i < groups.offsets[group + 1]; ++i) {
        const size_t row = size_t(groups.strata[i]) + 1;  // row 0 is all strata together
        if (totals_.size() <= row) totals_.resize(row + 1);
        totals_[0] += double(groups.counts[i]);
        totals_[row] += double(groups.counts[i]);
        sizes[group] += groups.counts[i];
      }
    }
    held_.resize(totals_.size() * shares.size());
  }

  // Adds (+1) or removes (-1) a group, and returns how much that changes the imbalance.
  double shift(size_t group, size_t split, int sign) {
    double change = shift_row(0, split, double(sign * sizes[group]));
    for (int64_t i = groups_.offsets[group]; i < groups_.offsets[group + 1]; ++i) {
      change += shift_row(size_t(groups_.strata[i]) + 1, split, double(sign * groups_.counts[i]));
    }
    return change;
  }

  double move(size_t group, size_t from, size_t to) {
    const double removal = shift(group, from, -1);
    return removal + shift(group, to, +1);
  }

  // Adds a group where it does the least harm; in a tie, to `preferred` or the next split after it.
  size_t place(size_t group, size_t preferred) {
    size_t best = preferred;
    double least = 0;
    for (size_t i = 0; i < shares_.size(); ++i) {
      const size_t split = (preferred + i) % shares_.size();
      const double change = shift(group, split, +1);
      shift(group, split, -1);
      if (i == 0 || change < least - kNoticeable) best = split, least = change;
    }
    shift(group, best, +1);
    return best;
  }

  std::vector<int64_t> sizes;

 private:
  double shift_row(size_t row, size_t split, double records) {
    const double wanted = totals_[row] * shares_[split];
    double& held = held_[row * shares_.size() + split];
    const double change = records * (2 * (held - wanted) + records) / wanted;
    held += records;
    return change;
  }

  const Groups& groups_;
  const std::vector<double>& shares_;
  std::vector<double> totals_, held_;
};

}  // namespace

Buffer<int64_t> deal_groups(const Groups& groups, const std::vector<double>& shares, uint64_t seed) {
  Imbalance imbalance(groups, shares);
  // Large groups go first so that small ones can fill the gaps; the seed orders those of like size.
  std::vector<std::pair<uint64_t, size_t>> order(groups.size);
  for (size_t group = 0; group < groups.size; ++group) {
    const uint64_t smallness = uint64_t(__builtin_clzll(uint64_t(imbalance.sizes[group]) | 1));
    order[group] = {smallness << 58 | draw(seed, group) >> 6, group};
  }
  std::sort(order.begin(), order.end());

  std::vector<size_t> split(groups.size), members(shares.size());
  for (const auto& [luck, group] : order) ++members[split[group] = imbalance.place(group, luck % shares.size())];

  uint64_t draws = groups.size;
  for (int sweep = 0; sweep < kSweeps && groups.size > 1; ++sweep) {
    for (const auto& [luck, group] : order) {
      imbalance.shift(group, split[group], -1);
      --members[split[group]];
      ++members[split[group] = imbalance.place(group, split[group])];
    }
    for (size_t trial = 0; trial < std::min(kSwapTrials, 8 * groups.size * groups.size); ++trial) {
      const size_t a = draw(seed, draws++) % groups.size;
      const size_t b = draw(seed, draws++) % groups.size;
      if (split[a] == split[b]) continue;
      const double first = imbalance.move(a, split[a], split[b]);
      if (first + imbalance.move(b, split[b], split[a]) < -kNoticeable) {
        std::swap(split[a], split[b]);
      } else {
        imbalance.move(a, split[b], split[a]);
        imbalance.move(b, split[a], split[b]);
      }
    }
  }

  // A split that was asked for is of no use empty, however even that would be.
  for (size_t empty = 0; empty < shares.size(); ++empty) {
    for (auto next = order.rbegin(); !members[empty] && next != order.rend(); ++next) {
      size_t& own = split[next->second];
      if (members[own] > 1) --members[own], ++members[own = empty];
    }
  }
  Buffer<int64_t> result;
  for (const size_t own : split) result.push(int64_t(own));
  return result;
}

}  // namespace tfrebuild
