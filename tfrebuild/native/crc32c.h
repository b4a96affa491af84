// CRC32C (Castagnoli), with the processor's own instruction where it has one.
#pragma once

#include "buffer.h"

namespace tfrebuild {

// Continues `crc`, the checksum of what came before `bytes`.
uint32_t crc32c(Bytes bytes, uint32_t crc = 0);

// The same by table look-up: the path of processors without the instruction.
uint32_t crc32c_portable(Bytes bytes, uint32_t crc = 0);

inline uint32_t mask_crc(uint32_t crc) { return ((crc >> 15) | (crc << 17)) + 0xa282ead8u; }

}  // namespace tfrebuild
