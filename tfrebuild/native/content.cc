#include "content.h"

#include "marks.h"
#include "wire.h"

namespace tfrebuild {
namespace {

using namespace std::string_view_literals;

constexpr uint32_t kStringDtype = 7;
constexpr size_t kMaxRank = 32;

// The length of the multi-byte character at `at`, or 0 if it is not well formed.
size_t character_size(Bytes bytes, size_t at) {
  const uint8_t lead = uint8_t(bytes[at]);
  const size_t size = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || at + size > bytes.size()) return 0;
  uint32_t point = lead & (0x7fu >> size);
  for (size_t i = 1; i < size; ++i) {
    if ((uint8_t(bytes[at + i]) & 0xc0) != 0x80) return 0;
    point = point << 6 | (uint8_t(bytes[at + i]) & 0x3f);
  }
  constexpr uint32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = point >= 0xd800 && point < 0xe000;
  return point >= kSmallest[size] && point <= 0x10ffff && !surrogate ? size : 0;
}

inline bool printable_ascii(uint64_t word) { return !((word | (word - 0x2020202020202020u)) & 0x8080808080808080u); }

// kText, kControls or kOpaque.
Content classify_characters(Bytes bytes) {
  const size_t size = bytes.size();
  if (size >= 4 && size < 8 &&
      printable_ascii(load<uint32_t>(bytes.data()) | uint64_t{load<uint32_t>(bytes.data() + size - 4)} << 32)) {
    return Content::kText;
  }
  bool controls = false;
  for (size_t at = 0; at < size;) {
    if (size >= 8 && printable_ascii(load<uint64_t>(bytes.data() + std::min(at, size - 8)))) {
      at += 8;
      continue;
    }
    const uint8_t byte = uint8_t(bytes[at]);
    if (byte < 0x80) {
      controls |= byte < '\t' || (byte > '\r' && byte < ' ' && byte != 0x1b);
      ++at;
    } else if (const size_t length = character_size(bytes, at)) {
      at += length;
    } else {
      return Content::kOpaque;
    }
  }
  return controls ? Content::kControls : Content::kText;
}

bool has(Bytes bytes, size_t at, Bytes magic) {
  return bytes.size() >= at + magic.size() && bytes.substr(at, magic.size()) == magic;
}

uint32_t big_endian(Bytes bytes, size_t at, size_t size) {
  uint32_t value = 0;
  for (size_t i = 0; i < size; ++i) value = value << 8 | uint8_t(bytes[at + i]);
  return value;
}

// Where the frame header starts, or 0.
size_t jpeg_frame(Bytes bytes) {
  for (size_t at = 2; at + 10 <= bytes.size() && uint8_t(bytes[at]) == 0xff;) {
    const uint8_t marker = uint8_t(bytes[at + 1]);
    if (marker >= 0xc0 && marker <= 0xcf && marker != 0xc4 && marker != 0xc8 && marker != 0xcc) return at;
    at += marker == 0xff ? 1 : 2 + big_endian(bytes, at + 2, 2);
  }
  return 0;
}

std::optional<ImageSize> jpeg_size(Bytes bytes) {
  const size_t at = jpeg_frame(bytes);
  if (!at) return std::nullopt;
  return ImageSize{big_endian(bytes, at + 7, 2), big_endian(bytes, at + 5, 2)};
}

uint32_t png_pixel_bits(Bytes bytes) {
  constexpr uint8_t kChannels[] = {1, 0, 3, 0, 2, 0, 4};  // by colour type
  const uint8_t depth = uint8_t(bytes[24]), type = uint8_t(bytes[25]);
  uint32_t channels = depth >= 8 && type < std::size(kChannels) ? kChannels[type] : 0;
  for (size_t at = 8; at + 8 <= bytes.size() && !has(bytes, at + 4, "IDAT"); at += size_t{12} + big_endian(bytes, at, 4)) {
    if (has(bytes, at + 4, "tRNS")) channels = 0;
  }
  return 1u << (channels + (depth == 16 ? kDeepShift : 0));
}

std::optional<ImageSize> webp_size(Bytes bytes) {
  const auto bits = [bytes](size_t at) { return load<uint32_t>(bytes.data() + at); };
  if (has(bytes, 12, "VP8L") && bytes.size() >= 25) {
    return ImageSize{(bits(21) & 0x3fff) + 1, (bits(21) >> 14 & 0x3fff) + 1};
  }
  if (bytes.size() < 30) return std::nullopt;
  if (has(bytes, 12, "VP8X")) return ImageSize{(bits(24) & 0xffffff) + 1, (bits(26) >> 8) + 1};
  if (has(bytes, 12, "VP8 ")) return ImageSize{bits(26) & 0x3fff, bits(26) >> 16 & 0x3fff};
  return std::nullopt;
}

// By DataType number; 0 where there is no fixed size or no such type.
size_t item_size(uint64_t dtype) {
  constexpr uint8_t kSizes[] = {0, 4, 8, 4, 1, 2, 1, 0, 8, 8, 1, 0, 0, 0, 2, 0, 0, 2, 16, 2, 0, 0, 4, 8};
  return dtype < std::size(kSizes) ? kSizes[dtype] : 0;
}

bool expect(Cursor& cursor, uint32_t wanted) {
  uint32_t tag;
  return cursor.tag(tag) && tag == wanted;
}

bool parse_shape(Bytes message, std::vector<int64_t>& shape) {
  Bytes dimension;
  for (Cursor cursor(message); !cursor.done();) {
    if (shape.size() == kMaxRank || !expect(cursor, tag_of(2)) || !cursor.delimited(dimension)) return false;
    uint64_t size = 0;
    Cursor inner(dimension);
    if (!inner.done() && !(expect(inner, tag_of(1, kVarint)) && inner.varint(size) && inner.done())) return false;
    if (size > INT32_MAX) return false;
    shape.push_back(int64_t(size));
  }
  return true;
}

// The size of the MP3 frame that starts at `at`, or 0.
size_t mp3_frame(Bytes bytes, size_t at) {
  constexpr uint32_t kBitRates[2][16] = {{0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0},
                                         {0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0}};
  constexpr uint32_t kSampleRates[4][4] = {{11025, 12000, 8000}, {}, {22050, 24000, 16000}, {44100, 48000, 32000}};
  if (at + 4 > bytes.size()) return 0;
  const uint32_t header = big_endian(bytes, at, 4);
  if ((header & 0xffe60000) != 0xffe20000) return 0;
  const uint32_t version = header >> 19 & 3;
  const uint32_t bit_rate = 1000 * kBitRates[version == 3][header >> 12 & 15];
  const uint32_t sample_rate = kSampleRates[version][header >> 10 & 3];
  if (!bit_rate || !sample_rate) return 0;
  return (version == 3 ? 144 : 72) * bit_rate / sample_rate + (header >> 9 & 1);
}

// An MP3 without a tag has no magic number, and a frame's header may occur by chance. Three in a row do not.
bool has_mp3_frames(Bytes bytes) {
  size_t at = 0;
  for (int frame = 0; frame < 3; ++frame) {
    const size_t size = mp3_frame(bytes, at);
    if (!size) return false;
    at += size;
  }
  return true;
}

}  // namespace

bool is_utf8(Bytes bytes) {
  const char *at = bytes.data(), *const end = at + bytes.size();
  while ((at = find_marked(at, end, [](auto c) { return c > 0x7f; })) < end) {
    do {
      const size_t length = character_size(bytes, size_t(at - bytes.data()));
      if (!length) return false;
      at += length;
    } while (at < end && uint8_t(*at) > 0x7f);
  }
  return true;
}

Content classify(Bytes bytes) {
  if (bytes.empty()) return Content::kEmpty;
  const Content characters = classify_characters(bytes);
  if (characters == Content::kText) return characters;
  if (has(bytes, 0, "\xff\xd8\xff")) return Content::kJpeg;
  if (has(bytes, 0, "\x89PNG\r\n\x1a\n")) return Content::kPng;
  if (has(bytes, 0, "GIF87a") || has(bytes, 0, "GIF89a")) return Content::kGif;
  if (has(bytes, 0, "RIFF") && has(bytes, 8, "WEBP")) return Content::kWebp;
  if ((has(bytes, 0, "RIFF") || has(bytes, 0, "RF64")) && has(bytes, 8, "WAVE")) return Content::kWav;
  if (has(bytes, 0, "NIST_1A\n")) return Content::kWav;  // as TIMIT calls these files
  if (has(bytes, 0, "FORM") && has(bytes, 8, "AIF")) return Content::kAiff;
  if (has(bytes, 0, ".snd\0\0"sv)) return Content::kAu;
  if (has(bytes, 0, "\x93NUMPY")) return Content::kNpy;
  if (has(bytes, 0, "fLaC")) return Content::kFlac;
  if (has(bytes, 0, "OggS\0"sv)) return Content::kOgg;
  if (has(bytes, 0, "ID3\3\0"sv) || has(bytes, 0, "ID3\4\0"sv) || has_mp3_frames(bytes)) return Content::kMp3;
  return parse_tensor(bytes) ? Content::kTensor : characters;
}

std::optional<ImageSize> image_size(Bytes bytes, Content content) {
  if (content == Content::kJpeg) return jpeg_size(bytes);
  if (content == Content::kWebp) return webp_size(bytes);
  if (content == Content::kPng && bytes.size() >= 24) {
    return ImageSize{big_endian(bytes, 16, 4), big_endian(bytes, 20, 4)};
  }
  if (content == Content::kGif && bytes.size() >= 10) {
    return ImageSize{load<uint16_t>(bytes.data() + 6), load<uint16_t>(bytes.data() + 8)};
  }
  return std::nullopt;
}

uint32_t pixel_bits(Bytes bytes, Content content) {
  if (content == Content::kPng && bytes.size() >= 26) return png_pixel_bits(bytes);
  if (content == Content::kWebp && bytes.size() >= 25) {
    const bool alpha = has(bytes, 12, "VP8X") ? bytes[20] & 0x10 : has(bytes, 12, "VP8L") && bytes[24] & 0x10;
    return 1u << (alpha ? 4 : 3);
  }
  const size_t at = content == Content::kJpeg ? jpeg_frame(bytes) : 0;
  return at && (bytes[at + 9] == 1 || bytes[at + 9] == 3) ? 1u << bytes[at + 9] : 1;
}

std::optional<Tensor> parse_tensor(Bytes bytes) {
  Cursor cursor(bytes);
  Tensor tensor;
  uint64_t dtype;
  Bytes field;
  if (!expect(cursor, tag_of(1, kVarint)) || !cursor.varint(dtype) || (dtype != kStringDtype && !item_size(dtype)) ||
      !expect(cursor, tag_of(2)) || !cursor.delimited(field) || !parse_shape(field, tensor.shape)) {
    return std::nullopt;
  }
  tensor.dtype = uint32_t(dtype);
  uint64_t items = 1, found = 0;
  for (const int64_t size : tensor.shape) items = std::min<uint64_t>(items * uint64_t(size), uint64_t{1} << 32);
  if (dtype == kStringDtype) {
    for (; !cursor.done(); ++found) {
      if (!expect(cursor, tag_of(8)) || !cursor.delimited(field)) return std::nullopt;
    }
    return found == items ? std::optional(tensor) : std::nullopt;
  }
  if (!cursor.done() && !(expect(cursor, tag_of(4)) && cursor.delimited(tensor.content))) return std::nullopt;
  return cursor.done() && tensor.content.size() == items * item_size(dtype) ? std::optional(tensor) : std::nullopt;
}

void put_tensor(Buffer<char>& to, const Tensor& tensor) {
  Buffer<char> shape;
  for (const int64_t size : tensor.shape) {
    put_header(shape, 2, size ? 1 + varint_size(uint64_t(size)) : 0);
    if (!size) continue;
    shape.push(char(tag_of(1, kVarint)));
    put_varint(shape, uint64_t(size));
  }
  to.push(char(tag_of(1, kVarint)));
  put_varint(to, tensor.dtype);
  put_field(to, 2, view(shape));
  if (!tensor.content.empty()) put_field(to, 4, tensor.content);
}

}  // namespace tfrebuild
