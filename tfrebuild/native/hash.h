// Hashes. `mix` and `hash_bytes` decide which records a seed picks, so they can never change.
#pragma once

#include "buffer.h"

namespace tfrebuild {

// SplitMix64's finaliser: a bijection in which every input bit reaches every output bit.
inline uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9u;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebu;
  return x ^ (x >> 31);
}

constexpr uint64_t kGolden = 0x9e3779b97f4a7c15u;

// The `index`th random number of `seed`.
inline uint64_t draw(uint64_t seed, uint64_t index) { return mix(seed ^ mix((index + 1) * kGolden)); }

inline uint64_t load_tail(Bytes bytes, size_t from) {
  uint64_t word = 0;
  for (size_t at = from; at < bytes.size(); ++at) word |= uint64_t{uint8_t(bytes[at])} << (8 * (at - from));
  return word;
}

inline uint64_t hash_bytes(Bytes bytes, uint64_t seed) {
  uint64_t state = seed + (bytes.size() + 1) * kGolden;
  size_t at = 0;
  for (; at + 8 <= bytes.size(); at += 8) state = mix(state ^ load<uint64_t>(bytes.data() + at));
  return mix(state ^ load_tail(bytes, at));
}

// Wide enough that equal digests mean equal values.
struct Digest {
  uint64_t low = 0, high = 0;
};

// SipHash-1-3 with 128-bit output. Passing one digest as the next one's key chains them.
Digest digest_bytes(Bytes bytes, Digest key = {});

}  // namespace tfrebuild
