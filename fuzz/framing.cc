// Frames the input's pieces, damages them as the input says, and requires that no record is invented.
#include <string>

#include "../tfrebuild/native/content.h"
#include "../tfrebuild/native/frames.h"
#include "check.h"

using namespace tfrebuild;

namespace {

Resync resync(Bytes bytes, size_t window) {
  Resync result;
  for (size_t offset = 0;; offset += window - kFrameOverhead) {
    // A copy, so that the sanitizer sees a read outside the window.
    const std::vector<char> piece(bytes.begin() + offset, bytes.begin() + std::min(bytes.size(), offset + window));
    if (result.feed({piece.data(), piece.size()}, offset, piece.size() < window)) return result;
  }
}

void survive(Bytes bytes, size_t window) {
  REQUIRE(crc32c(bytes) == crc32c_portable(bytes));
  REQUIRE(scan_frames(bytes, bytes.size()).end <= bytes.size());
  find_header(bytes);
  image_size(bytes, classify(bytes));
  const Resync whole = resync(bytes, bytes.size() + 17), windowed = resync(bytes, window);
  REQUIRE(whole.proven_end() == windowed.proven_end() && whole.trusted_start() == windowed.trusted_start());
  REQUIRE(whole.doubtful().size() == windowed.doubtful().size());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 6) return 0;
  const Bytes input(reinterpret_cast<const char*>(data), size);
  const size_t window = 17 + data[0];
  survive(input, window);

  FrameBuffer file;
  for (size_t at = 5; at < size; at += 1 + (data[at] & 63)) {
    // Bit 6 nests everything so far in the next payload.
    const std::string nested(data[at] & 64 && file.data.size() < 2000 ? view(file.data) : Bytes());
    file.open();
    append(file.data, input.substr(at + 1, data[at] & 63));
    append(file.data, nested);
    file.close();
  }
  const size_t frames = file.starts.size();
  REQUIRE(scan_frames(view(file.data), file.data.size()).starts.size() == frames);

  const size_t hit = load<uint16_t>(input.data() + 1) % file.data.size();
  file.data[hit] = char(file.data[hit] ^ (data[3] | 1));
  const Scan scan = scan_frames(view(file.data), file.data.size());
  const size_t next = scan.starts.size() + 1, end = next < frames ? size_t(file.starts[next]) : file.data.size();
  REQUIRE(scan.end <= hit && hit < end && (scan.stop == Stop::kBadLength || scan.stop == Stop::kBadPayload));
  if (scan.stop == Stop::kBadLength) {
    const Resync found = resync(view(file.data).substr(scan.end), window);
    // A payload may prove itself shorter than it is, but only by holding a checksum of its own start.
    REQUIRE(found.proven_end() <= int64_t(end - scan.end));
    file.starts.push(int64_t(file.data.size()));
    const int64_t *first = file.starts.data(), resumes = int64_t(scan.end) + found.trusted_start();
    REQUIRE(found.trusted_start() < 0 || std::binary_search(first, first + file.starts.size(), resumes));
  }
  survive(view(file.data).substr(0, file.data.size() - data[4] % file.data.size()), window);
  return 0;
}
