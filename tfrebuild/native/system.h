// System calls that Python's standard library lacks.
#pragma once

#include <string>

namespace tfrebuild {

// Asks the kernel to start writing a file's dirty pages, so that the final fsync finds little to do.
void start_writeback(int descriptor);

// Swaps two directories in one step. False where the system or the file system cannot.
bool exchange_paths(const std::string& a, const std::string& b);

// Has glibc keep freed blocks for the next batch, instead of unmapping them and faulting them in again.
void keep_freed_memory();

}  // namespace tfrebuild
