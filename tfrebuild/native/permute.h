// Seeded permutations without state. They decide the order that a seed gives, so they can never change.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tfrebuild {

// Replaces each value, which is below its size, with its image under the permutation of [0, size)
// that its seed picks. With `stride` 0, all values share the first size and seed.
void permute(int64_t* values, size_t count, const int64_t* sizes, const uint64_t* seeds, size_t stride);

}  // namespace tfrebuild
