// TFRecord framing: uint64 length, masked CRC of the length, payload, masked CRC of the payload.
#pragma once

#include <map>
#include <vector>

#include "crc32c.h"

namespace tfrebuild {

constexpr size_t kHeaderSize = 12, kFrameOverhead = 16;
constexpr uint64_t kMaxPayload = INT32_MAX;  // protobuf's own limit

inline bool header_holds(const char* at) { return mask_crc(crc32c({at, 8})) == load<uint32_t>(at + 8); }

// Whole frames somewhere in one buffer, borrowed.
struct Frames {
  const char* data;
  const int64_t* starts;
  size_t count;

  Bytes payload(size_t i) const { return {data + starts[i] + kHeaderSize, load<uint64_t>(data + starts[i])}; }
  Bytes frame(size_t i) const { return {data + starts[i], payload(i).size() + kFrameOverhead}; }
};

// Frames back to back, owned.
class FrameBuffer {
 public:
  Buffer<char> data;
  Buffer<int64_t> starts;

  // Between `open` and `close`, append the payload to `data`.
  void open();
  void close();
  void copy(Bytes frame);
};

enum class Stop { kLimit, kIncomplete, kBadLength, kBadPayload };

struct Scan {
  Buffer<int64_t> starts;
  Buffer<uint32_t> sizes;  // of whole frames
  Buffer<uint32_t> crcs;   // as stored
  size_t end = 0;          // where the intact frames end
  Stop stop = Stop::kLimit;
  uint64_t length = 0;  // of the payload at `end`, if its header holds
};

// Takes intact frames from the front of `bytes` while they start before `limit`.
Scan scan_frames(Bytes bytes, size_t limit);

// The first offset with a header that holds, or -1.
int64_t find_header(Bytes bytes);

// Finds where real frames resume after a damaged header, without trusting frames inside a payload.
//
// Offsets count from the damaged header. The damaged frame provably ends where the checksum of the
// bytes so far is stored. Failing that, a chain of frames is real only if no payload could hold it:
// it ends with the file, or is longer than any payload.
class Resync {
 public:
  struct Chain {
    uint64_t start, end, frames;
  };

  explicit Resync(bool accept_proof = true) : accept_proof_(accept_proof) {}

  // `window` starts at `offset`, and repeats the last kFrameOverhead bytes of the window before it.
  // Returns true when no more input is needed.
  bool feed(Bytes window, uint64_t offset, bool last);

  int64_t proven_end() const { return proven_end_; }
  int64_t trusted_start() const { return trusted_start_; }
  // Chains that broke off, outermost only, in order.
  std::vector<Chain> doubtful() const;

 private:
  bool ends_damaged_frame(Bytes window, uint64_t offset, uint64_t at);
  void link(uint64_t at, uint64_t length);

  bool accept_proof_;
  bool payload_starts_with_header_ = false;
  uint64_t next_ = kHeaderSize;
  uint64_t summed_ = kHeaderSize;
  uint32_t crc_ = 0;
  int64_t proven_end_ = -1, trusted_start_ = -1;
  std::map<uint64_t, Chain> open_;  // by end
  std::vector<Chain> broken_;
};

}  // namespace tfrebuild
