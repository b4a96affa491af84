// Tests sixteen bytes at once. Text and varints have lengths that are as good as random, so a loop over single bytes
// would mispredict a branch at the end of each.
#pragma once

#include "buffer.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace tfrebuild {

// Bit i is set if `test` holds for at[i]. `test` is written for one unsigned byte, with & and | between comparisons.
template <typename Test>
uint32_t marks_of_sixteen(const char* at, Test test) {
  using Sixteen = uint8_t __attribute__((vector_size(16)));
  const auto results = test(load<Sixteen>(at));
#if defined(__SSE2__)
  return uint32_t(_mm_movemask_epi8(__m128i(results)));
#else
  const auto half = [&results](size_t first) {
    const uint64_t word = load<uint64_t>(reinterpret_cast<const char*>(&results) + first);
    return uint32_t((word & 0x8080808080808080u) * 0x0002040810204081u >> 56);
  };
  return half(0) | half(8) << 8;
#endif
}

// Bit i is set if at[i] is the last byte of a varint, for 64 bytes.
inline uint64_t varint_ends(const char* at) {
  uint64_t ends = 0;
  for (int i = 0; i < 64; i += 16) ends |= uint64_t{marks_of_sixteen(at + i, [](auto c) { return c < 0x80; })} << i;
  return ends;
}

// The first byte for which `test` holds, or `end`.
template <typename Test>
const char* find_marked(const char* at, const char* end, Test test) {
  for (; end - at >= 16; at += 16) {
    if (const uint32_t marks = marks_of_sixteen(at, test)) return at + __builtin_ctz(marks);
  }
  while (at < end && !test(uint8_t(*at))) ++at;
  return at;
}

}  // namespace tfrebuild
