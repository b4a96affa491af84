#include "crc32c.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#if defined(__clang__) && __clang_major__ >= 14  // where CRC32 is a feature of its own
#define CRC_TARGET __attribute__((target("sse4.2,crc32")))
#else
#define CRC_TARGET __attribute__((target("sse4.2")))
#endif
#elif defined(__aarch64__)
#if defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif
#define CRC_TARGET
#endif

namespace tfrebuild {
namespace {

constexpr uint32_t kPolynomial = 0x82f63b78u;

uint32_t after_zero_bytes(uint32_t state, size_t bytes) {
  for (size_t bit = 0; bit < 8 * bytes; ++bit) state = (state >> 1) ^ (state & 1 ? kPolynomial : 0);
  return state;
}

// Advances a state over a fixed number of zero bytes. That map is linear, so four look-ups do.
class Advance {
 public:
  explicit Advance(size_t bytes) {
    for (int lane = 0; lane < 4; ++lane) {
      table_[lane][0] = 0;
      for (uint32_t bit = 1; bit < 256; bit <<= 1) {
        const uint32_t image = after_zero_bytes(bit << (8 * lane), bytes);
        for (uint32_t low = 0; low < bit; ++low) table_[lane][bit | low] = image ^ table_[lane][low];
      }
    }
  }

  uint32_t operator()(uint32_t state) const {
    return table_[0][state & 255] ^ table_[1][(state >> 8) & 255] ^ table_[2][(state >> 16) & 255] ^
           table_[3][state >> 24];
  }

 private:
  uint32_t table_[4][256];
};

const Advance kOverByte(1), kOverWord(4);

#ifdef CRC_TARGET

#if defined(__x86_64__)
CRC_TARGET inline uint32_t step(uint32_t state, uint64_t word) { return uint32_t(_mm_crc32_u64(state, word)); }
CRC_TARGET inline uint32_t step(uint32_t state, uint8_t byte) { return _mm_crc32_u8(state, byte); }
bool has_instruction() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("sse4.2");
}
#else
// Assembly, because GCC and Clang disagree on how to enable the intrinsics for one function.
inline uint32_t step(uint32_t state, uint64_t word) {
  asm(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(state) : "r"(word));
  return state;
}
inline uint32_t step(uint32_t state, uint8_t byte) {
  asm(".arch_extension crc\ncrc32cb %w0, %w0, %w1" : "+r"(state) : "r"(byte));
  return state;
}
bool has_instruction() {
#if defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_CRC32;
#elif defined(__APPLE__)
  return true;
#else
  return false;
#endif
}
#endif

constexpr size_t kLongLane = 1024, kShortLane = 56;
const Advance kOverLongLane(kLongLane), kOverShortLane(kShortLane);
const bool kHasInstruction = has_instruction();

// The instruction takes three cycles but starts every cycle, so three lanes run at once.
template <size_t kLane>
CRC_TARGET inline uint32_t three_lanes(uint32_t state, const char*& at, const char* end, const Advance& over) {
  for (; size_t(end - at) >= 3 * kLane; at += 3 * kLane) {
    uint32_t second = 0, third = 0;
    for (size_t i = 0; i < kLane; i += 8) {
      state = step(state, load<uint64_t>(at + i));
      second = step(second, load<uint64_t>(at + kLane + i));
      third = step(third, load<uint64_t>(at + 2 * kLane + i));
    }
    state = over(over(state) ^ second) ^ third;
  }
  return state;
}

CRC_TARGET uint32_t crc32c_hardware(Bytes bytes, uint32_t crc) {
  const char *at = bytes.data(), *end = at + bytes.size();
  uint32_t state = three_lanes<kLongLane>(~crc, at, end, kOverLongLane);
  state = three_lanes<kShortLane>(state, at, end, kOverShortLane);
  for (; end - at >= 8; at += 8) state = step(state, load<uint64_t>(at));
  for (; at < end; ++at) state = step(state, uint8_t(*at));
  return ~state;
}

#endif

}  // namespace

uint32_t crc32c_portable(Bytes bytes, uint32_t crc) {
  const char *at = bytes.data(), *end = at + bytes.size();
  uint32_t state = ~crc;
  for (; end - at >= 4; at += 4) state = kOverWord(state ^ load<uint32_t>(at));
  for (; at < end; ++at) state = kOverByte(state ^ uint8_t(*at));
  return ~state;
}

uint32_t crc32c(Bytes bytes, uint32_t crc) {
#ifdef CRC_TARGET
  if (kHasInstruction) return crc32c_hardware(bytes, crc);
#endif
  return crc32c_portable(bytes, crc);
}

}  // namespace tfrebuild
