#include "frames.h"

#include <stdexcept>

namespace tfrebuild {
namespace {

// Bounds the memory that a file made of nothing but headers can claim.
constexpr size_t kMaxChains = 1 << 16;

bool plausible_header(const char* at) { return load<uint64_t>(at) <= kMaxPayload && header_holds(at); }

}  // namespace

void FrameBuffer::open() {
  starts.push(int64_t(data.size()));
  data.extend(kHeaderSize);
}

void FrameBuffer::close() {
  const size_t start = size_t(starts[starts.size() - 1]);
  const uint64_t length = data.size() - start - kHeaderSize;
  if (length > kMaxPayload) throw std::length_error("a record would pass protobuf's limit of 2 GiB");
  data.extend(4);
  char* frame = data.data() + start;
  store(frame, length);
  store(frame + 8, mask_crc(crc32c({frame, 8})));
  store(frame + kHeaderSize + length, mask_crc(crc32c({frame + kHeaderSize, length})));
}

void FrameBuffer::copy(Bytes frame) {
  starts.push(int64_t(data.size()));
  append(data, frame);
}

Scan scan_frames(Bytes bytes, size_t limit) {
  Scan scan;
  const auto stopped = [&scan](Stop stop) {
    scan.stop = stop;
    return std::move(scan);
  };
  while (scan.end < limit) {
    const char* at = bytes.data() + scan.end;
    const size_t left = bytes.size() - scan.end;
    scan.length = 0;
    if (left < kHeaderSize) return stopped(Stop::kIncomplete);
    if (!header_holds(at)) return stopped(Stop::kBadLength);
    const uint64_t length = scan.length = load<uint64_t>(at);
    if (length > kMaxPayload || left < length + kFrameOverhead) return stopped(Stop::kIncomplete);
    const uint32_t stored = load<uint32_t>(at + kHeaderSize + length);
    if (mask_crc(crc32c({at + kHeaderSize, length})) != stored) return stopped(Stop::kBadPayload);
    scan.starts.push(int64_t(scan.end));
    scan.sizes.push(uint32_t(length + kFrameOverhead));
    scan.crcs.push(stored);
    scan.end += length + kFrameOverhead;
  }
  return scan;
}

int64_t find_header(Bytes bytes) {
  for (size_t at = 0; at + kHeaderSize <= bytes.size(); ++at) {
    if (plausible_header(bytes.data() + at)) return int64_t(at);
  }
  return -1;
}

bool Resync::ends_damaged_frame(Bytes window, uint64_t offset, uint64_t at) {
  if (!accept_proof_ || at < kFrameOverhead || at > kMaxPayload + kFrameOverhead) return false;
  crc_ = crc32c(window.substr(summed_ - offset, at - 4 - summed_), crc_);
  summed_ = at - 4;
  if (mask_crc(crc_) != load<uint32_t>(window.data() + (summed_ - offset))) return false;
  // A nested header is itself eight bytes followed by their checksum, and proves nothing.
  if (at == 2 * kHeaderSize && payload_starts_with_header_) return false;
  proven_end_ = int64_t(at);
  return true;
}

void Resync::link(uint64_t at, uint64_t length) {
  Chain chain{at, 0, 0};
  while (!open_.empty() && open_.begin()->first <= at) {
    const Chain first = open_.begin()->second;
    open_.erase(open_.begin());
    if (first.end == at) {
      chain = first;
    } else if (broken_.size() < kMaxChains && (open_.empty() || first.start < open_.rbegin()->second.start)) {
      broken_.push_back(first);
    }
  }
  if (at - chain.start > kMaxPayload) trusted_start_ = int64_t(chain.start);
  chain.end = at + length + kFrameOverhead;
  ++chain.frames;
  if (open_.size() >= kMaxChains) open_.erase(std::prev(open_.end()));
  const auto [rival, alone] = open_.emplace(chain.end, chain);
  if (alone) return;
  // Only one of two chains that meet can be real, so trust begins where they do.
  if (broken_.size() < kMaxChains) broken_.insert(broken_.end(), {rival->second, chain});
  rival->second = {chain.end, chain.end, 0};
}

bool Resync::feed(Bytes window, uint64_t offset, bool last) {
  const uint64_t end = offset + window.size();
  for (; next_ + kHeaderSize <= end; ++next_) {
    const char* at = window.data() + (next_ - offset);
    if (!plausible_header(at)) continue;
    payload_starts_with_header_ |= next_ == kHeaderSize;
    if (next_ < kFrameOverhead) continue;
    if (ends_damaged_frame(window, offset, next_)) return true;
    link(next_, load<uint64_t>(at));
    if (trusted_start_ >= 0) return true;
  }
  if (!last) {
    // The next window cannot reach back further than this.
    if (next_ - 4 > summed_ && summed_ <= kMaxPayload + kFrameOverhead) {
      crc_ = crc32c(window.substr(summed_ - offset, next_ - 4 - summed_), crc_);
      summed_ = next_ - 4;
    }
    return false;
  }
  if (ends_damaged_frame(window, offset, end)) return true;
  if (const auto chain = open_.find(end); chain != open_.end()) trusted_start_ = int64_t(chain->second.start);
  return true;
}

std::vector<Resync::Chain> Resync::doubtful() const {
  std::vector<Chain> all = broken_, outermost;
  for (const auto& [end, chain] : open_) all.push_back(chain);
  std::sort(all.begin(), all.end(), [](const Chain& a, const Chain& b) { return a.start < b.start; });
  for (const Chain& chain : all) {
    if (!chain.frames || (trusted_start_ >= 0 && chain.end > uint64_t(trusted_start_))) continue;
    if (outermost.empty() || chain.start >= outermost.back().end) outermost.push_back(chain);
  }
  return outermost;
}

}  // namespace tfrebuild
