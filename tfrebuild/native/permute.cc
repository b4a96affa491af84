#include "permute.h"

#include <stdexcept>

#include "hash.h"

namespace tfrebuild {
namespace {

// A Feistel network over a few bits is measurably biased, so small sizes rank random draws instead.
constexpr uint64_t kLargestRanked = 32;
constexpr int kRounds = 8;
constexpr size_t kLanes = 4, kChunk = 1024;

uint64_t rank_of_draw(uint64_t value, uint64_t size, uint64_t seed) {
  const uint64_t own = mix(seed + value * kGolden);
  uint64_t rank = 0;
  for (uint64_t other = 0; other < size; ++other) rank += mix(seed + other * kGolden) < own;
  return rank;
}

struct Walk {
  uint64_t value, size, seed;
  size_t index;
};

// One pass of the network over the smallest power of two that holds the size, for several values
// at once because each round waits for the one before.
void encipher(Walk* walks) {
  uint64_t low[kLanes], high[kLanes], low_mask[kLanes], high_mask[kLanes];
  int low_bits[kLanes];
  for (size_t lane = 0; lane < kLanes; ++lane) {
    const int bits = 64 - __builtin_clzll(walks[lane].size - 1);
    low_bits[lane] = bits / 2;
    low_mask[lane] = (uint64_t{1} << low_bits[lane]) - 1;
    high_mask[lane] = (uint64_t{1} << (bits - low_bits[lane])) - 1;
    low[lane] = walks[lane].value & low_mask[lane];
    high[lane] = walks[lane].value >> low_bits[lane];
  }
  for (uint64_t round = 0; round < kRounds; round += 2) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      high[lane] ^= mix(walks[lane].seed + (low[lane] * kRounds + round) * kGolden) & high_mask[lane];
    }
    for (size_t lane = 0; lane < kLanes; ++lane) {
      low[lane] ^= mix(walks[lane].seed + (high[lane] * kRounds + round + 1) * kGolden) & low_mask[lane];
    }
  }
  for (size_t lane = 0; lane < kLanes; ++lane) walks[lane].value = high[lane] << low_bits[lane] | low[lane];
}

}  // namespace

void permute(int64_t* values, size_t count, const int64_t* sizes, const uint64_t* seeds, size_t stride) {
  Walk walks[kChunk + kLanes];
  for (size_t first = 0; first < count; first += kChunk) {
    size_t walking = 0;
    for (size_t i = first; i < std::min(count, first + kChunk); ++i) {
      if (values[i] < 0 || values[i] >= sizes[i * stride]) throw std::out_of_range("a value is not below its size");
      const Walk walk{uint64_t(values[i]), uint64_t(sizes[i * stride]), mix(seeds[i * stride]), i};
      if (walk.size <= kLargestRanked) {
        values[i] = int64_t(rank_of_draw(walk.value, walk.size, walk.seed));
      } else {
        walks[walking++] = walk;
      }
    }
    // Cycle walking: a value that lands outside the size goes through the network again.
    while (walking) {
      std::fill_n(walks + walking, kLanes, Walk{0, kLargestRanked, 0, 0});
      for (size_t i = 0; i < walking; i += kLanes) encipher(walks + i);
      size_t outside = 0;
      for (size_t i = 0; i < walking; ++i) {
        const Walk walk = walks[i];
        values[walk.index] = int64_t(walk.value);
        walks[outside] = walk;
        outside += walk.value >= walk.size;
      }
      walking = outside;
    }
  }
}

}  // namespace tfrebuild
