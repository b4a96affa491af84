// Opens TensorFlow Ranking's ExampleListWithContext as a SequenceExample, with a step for each example.
#pragma once

#include "frames.h"

namespace tfrebuild {

// `fits` says for each record whether it is such a list. Any other becomes an empty record.
FrameBuffer open_ranking_lists(const Frames& frames, Buffer<bool>& fits);

}  // namespace tfrebuild
