#include "gather.h"

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <system_error>

namespace tfrebuild {
namespace {

// Touching a mapped page past the end of a file that has shrunk raises SIGBUS. Inside `gather` that
// becomes a result; anywhere else it goes to whoever handled it before.
thread_local sigjmp_buf* recovery = nullptr;
struct sigaction earlier_action;

void on_bus_error(int signal) {
  if (recovery) siglongjmp(*recovery, 1);
  sigaction(signal, &earlier_action, nullptr);
  raise(signal);
}

void watch_bus_errors() {
  static std::once_flag once;
  std::call_once(once, [] {
    struct sigaction action = {};
    action.sa_handler = on_bus_error;
    action.sa_flags = SA_NODEFER;
    sigaction(SIGBUS, &action, &earlier_action);
  });
}

const char* locate(const std::vector<Bytes>& sources, const Placement& placement) {
  if (placement.source >= sources.size() || placement.offset < 0 || placement.size < kFrameOverhead) return nullptr;
  const Bytes source = sources[placement.source];
  return uint64_t(placement.offset) + placement.size <= source.size() ? source.data() + placement.offset : nullptr;
}

bool is_unchanged(const char* frame, const Placement& placement) {
  const size_t length = placement.size - kFrameOverhead;
  return load<uint64_t>(frame) == length && header_holds(frame) &&
         load<uint32_t>(frame + kHeaderSize + length) == placement.crc &&
         mask_crc(crc32c({frame + kHeaderSize, length})) == placement.crc;
}

__attribute__((noinline)) void copy_frames(const std::vector<Bytes>& sources, const Placement* placements,
                                           size_t count, char* to, volatile size_t& done) {
  constexpr size_t kAhead = 8, kFetched = 512, kCacheLine = 64;
  for (size_t i = 0; i < count; done = ++i) {
    if (const char* later = i + kAhead < count ? locate(sources, placements[i + kAhead]) : nullptr) {
      const size_t size = std::min<size_t>(placements[i + kAhead].size, kFetched);
      for (size_t line = 0; line < size; line += kCacheLine) __builtin_prefetch(later + line);
      __builtin_prefetch(later + size - 1);
    }
    const char* from = locate(sources, placements[i]);
    if (!from) return;
    std::memcpy(to, from, placements[i].size);
    if (!is_unchanged(to, placements[i])) return;
    to += placements[i].size;
  }
}

}  // namespace

MappedFile::MappedFile(const std::string& path, size_t offset, size_t size, bool read_ahead) {
  if (!size) return;
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw std::system_error(errno, std::generic_category());
  const size_t lead = offset % size_t(sysconf(_SC_PAGESIZE));
  void* base = mmap(nullptr, lead + size, PROT_READ, MAP_SHARED, descriptor, off_t(offset - lead));
  const int error = errno;
  close(descriptor);
  if (base == MAP_FAILED) throw std::system_error(error, std::generic_category());
  base_ = base;
  mapped_ = lead + size;
  bytes_ = {static_cast<char*>(base) + lead, size};
  if (read_ahead) madvise(base_, mapped_, MADV_WILLNEED);
}

MappedFile::~MappedFile() {
  if (base_) munmap(base_, mapped_);
}

size_t gather(const std::vector<Bytes>& sources, const Placement* placements, size_t count, char* to) {
  watch_bus_errors();
  volatile size_t done = 0;
  sigjmp_buf point;
  if (sigsetjmp(point, 0) == 0) {
    recovery = &point;
    copy_frames(sources, placements, count, to, done);
  }
  recovery = nullptr;
  return done;
}

}  // namespace tfrebuild
