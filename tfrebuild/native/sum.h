// An exact sum, so that a mean does not depend on the order of the records or on how files are cut.
#pragma once

#include <cstdint>
#include <cstring>

namespace tfrebuild {

struct Sum {
  uint64_t count = 0;  // of finite values; the others are left out
  __int128 ints = 0;
  __int128 floats[8] = {};  // floats[i] counts units of 2^(32 i - 149)

  void add(int64_t value) { ++count, ints += value; }

  void add(float value) {
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    const uint32_t exponent = bits >> 23 & 255, normal = exponent != 0, scale = exponent - normal;
    if (exponent == 255) return;
    const int64_t units = int64_t{(bits & 0x7fffff) | normal << 23} << (scale & 31);
    ++count, floats[scale >> 5] += bits >> 31 ? -units : units;
  }
};

}  // namespace tfrebuild
