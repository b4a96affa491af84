#include "system.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#if defined(__linux__)
#include <sys/syscall.h>
#endif
#if defined(__GLIBC__)
#include <malloc.h>
#endif

namespace tfrebuild {

bool exchange_paths([[maybe_unused]] const std::string& a, [[maybe_unused]] const std::string& b) {
#if defined(__linux__)
  constexpr unsigned kExchange = 2;  // RENAME_EXCHANGE, which older C libraries do not name
  return syscall(SYS_renameat2, AT_FDCWD, a.c_str(), AT_FDCWD, b.c_str(), kExchange) == 0;
#elif defined(__APPLE__)
  return renamex_np(a.c_str(), b.c_str(), RENAME_SWAP) == 0;
#else
  return false;
#endif
}

void keep_freed_memory() {
#if defined(__GLIBC__)
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  mallopt(M_TOP_PAD, 64 << 20);  // a thread's heap is 64 MiB, and would otherwise be dropped once it is empty
#endif
}

}  // namespace tfrebuild
