// System calls that Python's standard library lacks.
#pragma once

#include <string>

namespace tfrebuild {

// Swaps two directories in one step. False where the system or the file system cannot.
bool exchange_paths(const std::string& a, const std::string& b);

// Has glibc keep freed blocks for the next batch, instead of unmapping them and faulting them in again.
void keep_freed_memory();

}  // namespace tfrebuild
