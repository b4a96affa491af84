// Copies frames from wherever they lie into their new order, checking each on the way.
#pragma once

#include <string>
#include <vector>

#include "frames.h"

namespace tfrebuild {

// One copy of a record: where it is, and where it goes.
struct Placement {
  int64_t position;  // in the whole output
  int64_t offset;    // of its frame in its source
  uint32_t size;     // of the frame
  uint32_t crc;      // that the survey saw
  uint32_t source;
  uint32_t row;  // in the columns that travel beside the placements
};

// Part of a file, mapped for reading. It holds no file descriptor.
class MappedFile {
 public:
  // Throws std::system_error.
  MappedFile(const std::string& path, size_t offset, size_t size, bool read_ahead);
  MappedFile(const MappedFile&) = delete;
  ~MappedFile();
  Bytes bytes() const { return bytes_; }

 private:
  void* base_ = nullptr;
  size_t mapped_ = 0;
  Bytes bytes_{""};
};

// Writes the frames back to back, and returns how many it wrote. It stops at one that is no longer
// what the survey saw, or whose mapped file has shrunk. `to` has room for them all.
size_t gather(const std::vector<Bytes>& sources, const Placement* placements, size_t count, char* to);

}  // namespace tfrebuild
