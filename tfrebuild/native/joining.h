// Lays pieces of records' lists end to end, and cuts them into new records. Values are copied as they are encoded.
#pragma once

#include <optional>

#include "example.h"
#include "frames.h"

namespace tfrebuild {

// Record `i` gives `counts[i]` values after its first `skipped[i]`, and a separator counts as its last value.
struct Pieces {
  const int64_t* skipped;
  const int64_t* counts;
};

// New records that have just this feature, with `sizes` values. `separator` is the payload of a record that has one.
// Integers that meet floats become floats. Throws std::length_error if numbers meet bytes.
FrameBuffer join_lists(const Frames& frames, Bytes name, std::optional<Bytes> separator, Pieces pieces,
                       const std::vector<int64_t>& sizes);

}  // namespace tfrebuild
