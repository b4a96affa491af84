#include "hash.h"

namespace tfrebuild {
namespace {

inline uint64_t rotate(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }

struct Sip {
  uint64_t a, b, c, d;

  void round() {
    a += b, c += d;
    b = rotate(b, 13) ^ a, d = rotate(d, 16) ^ c;
    a = rotate(a, 32);
    c += b, a += d;
    b = rotate(b, 17) ^ c, d = rotate(d, 21) ^ a;
    c = rotate(c, 32);
  }

  void absorb(uint64_t word) {
    d ^= word;
    round();
    a ^= word;
  }

  uint64_t squeeze() {
    for (int i = 0; i < 3; ++i) round();
    return a ^ b ^ c ^ d;
  }
};

}  // namespace

Digest digest_bytes(Bytes bytes, Digest key) {
  Sip sip{key.low ^ 0x736f6d6570736575u, key.high ^ 0x646f72616e646f6du ^ 0xee, key.low ^ 0x6c7967656e657261u,
          key.high ^ 0x7465646279746573u};
  size_t at = 0;
  for (; at + 8 <= bytes.size(); at += 8) sip.absorb(load<uint64_t>(bytes.data() + at));
  sip.absorb(load_tail(bytes, at) | uint64_t{bytes.size()} << 56);
  sip.c ^= 0xee;
  const uint64_t low = sip.squeeze();
  sip.b ^= 0xdd;
  return {low, sip.squeeze()};
}

}  // namespace tfrebuild
