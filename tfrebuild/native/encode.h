// Writes records: from columns, or from other records with some features changed.
#pragma once

#include <optional>

#include "example.h"
#include "frames.h"

namespace tfrebuild {

// The layout of Column in scanner.h, borrowed. An untyped cell omits a feature, and is a kindless step.
struct ColumnView {
  std::string name;
  Kind kind = Kind::kNone;
  const bool* typed = nullptr;
  const int32_t* offsets = nullptr;
  const bool* present = nullptr;  // null unless this is a feature list
  const int32_t* step_offsets = nullptr;
  const int64_t* ints = nullptr;
  const float* floats = nullptr;
  Strings strings;
  bool marks_empty = false;  // if it has no kind, a typed cell is kEmptyList and not kindless
};

FrameBuffer encode_columns(const std::vector<ColumnView>& columns, size_t rows);

struct Measures {
  Buffer<uint32_t> sizes;   // that the frames would have with the columns as further features
  Buffer<uint64_t> hashes;  // of each row's values in the columns
};

// The frames come from `encode_columns` or `edit_records`, and none of the columns is a feature list.
Measures measure_records(const Frames& frames, const std::vector<ColumnView>& columns);

// How a feature's integers become floats.
enum class ToFloat { kNo = 0, kByValue = 1, kFromDoubleBits = 2 };

struct Edit {
  std::string name;
  bool sequence;
  std::optional<std::string> new_name;  // none: drop the feature
  ToFloat to_float;
};

// Records that no edit touches are copied byte for byte. With `added`, each record also gets the
// features of the record in the same row there.
FrameBuffer edit_records(const Frames& frames, const std::vector<Edit>& edits, const Frames* added);

}  // namespace tfrebuild
