// Recognises what a bytes value holds, from its own header.
#pragma once

#include <optional>
#include <vector>

#include "buffer.h"

namespace tfrebuild {

enum class Content : uint8_t {
  kText,
  kEmpty,
  kControls,  // valid UTF-8 that does not look like text
  kOpaque,
  kTensor,
  kJpeg,
  kPng,
  kWebp,
  kGif,
  kWav,
  kFlac,
  kOgg,
  kMp3,
  kAiff,
  kAu,
  kNpy,
};
constexpr const char* kContentNames[] = {"text", "empty", "controls", "opaque", "tensor", "jpeg", "png", "webp",
                                         "gif",  "wav",   "flac",     "ogg",    "mp3",    "aiff", "au",  "npy"};
constexpr size_t kContents = std::size(kContentNames);

struct ImageSize {
  uint32_t width, height;
};

// One bit for each way to store pixels, as `PIXELS` in core/records/stats.py names them. Bits 1 to 4 count plain
// channels of 8 bits. Bit 0 stands for what decoders disagree on: palettes, colour keys, fewer bits, and CMYK.
constexpr uint32_t kDeepShift = 5;            // The same five bits follow for channels of 16 bits.
constexpr uint32_t kUnevenImages = 1u << 10;  // The images of one list differ in size or in how they are stored.

// What tf.io.serialize_tensor writes.
struct Tensor {
  uint32_t dtype = 0;  // TensorFlow's DataType number
  std::vector<int64_t> shape;
  Bytes content;
};

bool is_utf8(Bytes bytes);
Content classify(Bytes bytes);
std::optional<ImageSize> image_size(Bytes bytes, Content content);
uint32_t pixel_bits(Bytes bytes, Content content);
std::optional<Tensor> parse_tensor(Bytes bytes);
void put_tensor(Buffer<char>& to, const Tensor& tensor);

}  // namespace tfrebuild
