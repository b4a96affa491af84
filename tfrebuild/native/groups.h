// Deals whole groups to splits so that each split gets its share, overall and of every stratum.
#pragma once

#include <vector>

#include "buffer.h"

namespace tfrebuild {

// Group `g` has counts[i] records of stratum strata[i], for i in [offsets[g], offsets[g + 1]).
struct Groups {
  const int64_t* offsets;
  const int64_t* strata;
  const int64_t* counts;
  size_t size;
};

// Each group's split. Shares are positive and sum to 1. A seed's result can never change.
Buffer<int64_t> deal_groups(const Groups& groups, const std::vector<double>& shares, uint64_t seed);

}  // namespace tfrebuild
