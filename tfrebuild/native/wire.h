// Protobuf's wire format: reading with its parser's rules, and writing.
#pragma once

#include "buffer.h"

namespace tfrebuild {

enum WireType : uint32_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kGroupStart = 3, kGroupEnd = 4, kFixed32 = 5 };

constexpr uint32_t tag_of(uint32_t field, WireType type = kDelimited) { return field << 3 | type; }

// Every read returns false where protobuf would refuse the message.
class Cursor {
 public:
  explicit Cursor(Bytes bytes) : at_(bytes.data()), end_(at_ + bytes.size()) {}

  bool done() const { return at_ == end_; }
  const char* at() const { return at_; }

  bool varint(uint64_t& value, int max_bytes = 10) {
    if (at_ != end_ && uint8_t(*at_) < 0x80) {
      value = uint8_t(*at_++);
      return true;
    }
    value = 0;
    for (int i = 0; i < max_bytes && at_ != end_; ++i) {
      const uint8_t byte = uint8_t(*at_++);
      value |= uint64_t(byte & 0x7f) << (7 * i);
      if (byte < 0x80) return true;
    }
    return false;
  }

  bool tag(uint32_t& tag) {
    uint64_t value;
    if (!varint(value, 5)) return false;
    tag = uint32_t(value);
    return tag >= 8;
  }

  bool fixed(size_t size, Bytes& bytes) {
    if (size > size_t(end_ - at_)) return false;
    bytes = {at_, size};
    at_ += size;
    return true;
  }

  bool delimited(Bytes& bytes) {
    uint64_t size;
    return varint(size, 5) && fixed(size, bytes);
  }

  // `depth` counts the messages and groups around the field.
  bool skip(uint32_t tag, int depth) {
    uint64_t number;
    Bytes bytes;
    switch (tag & 7) {
      case kVarint: return varint(number);
      case kFixed64: return fixed(8, bytes);
      case kDelimited: return delimited(bytes);
      case kFixed32: return fixed(4, bytes);
      case kGroupStart: return skip_group(tag, depth + 1);
      default: return false;
    }
  }

 private:
  static constexpr int kMaxDepth = 100;

  bool skip_group(uint32_t start, int depth) {
    uint32_t inner;
    while (depth <= kMaxDepth && tag(inner)) {
      if (inner == start + 1) return true;
      if (!skip(inner, depth)) return false;
    }
    return false;
  }

  const char *at_, *end_;
};

inline size_t varint_size(uint64_t value) { return size_t(70 - __builtin_clzll(value | 1)) / 7; }

// The size of a delimited field with a one-byte tag.
inline size_t field_size(size_t body) { return 1 + varint_size(body) + body; }

inline void put_varint(Buffer<char>& to, uint64_t value) {
  char* at = to.extend(varint_size(value));
  for (; value >= 0x80; value >>= 7) *at++ = char(value | 0x80);
  *at = char(value);
}

// Packed, as in an Int64List. A value's length is as good as random, so no branch depends on it.
inline void put_varints(Buffer<char>& to, const int64_t* values, size_t count) {
  char* at = to.extend(10 * count);
  for (size_t i = 0; i < count; ++i) {
    uint64_t value = uint64_t(values[i]);
    if (!(value >> 21)) {  // as token ids are
      const uint32_t has_second = value >= 1 << 7, has_third = value >= 1 << 14;
      const uint32_t sevens = uint32_t((value & 0x7f) | (value & 0x3f80) << 1 | (value & 0x1fc000) << 2);
      store(at, sevens | has_second << 7 | has_third << 15);
      at += 1 + has_second + has_third;
      continue;
    }
    if (value >> 56) {
      for (; value >= 0x80; value >>= 7) *at++ = char(value | 0x80);
      *at++ = char(value);
      continue;
    }
    const size_t size = varint_size(value);
    value = (value & 0x000000000fffffffu) | (value & 0x00fffffff0000000u) << 4;
    value = (value & 0x00003fff00003fffu) | (value & 0x0fffc0000fffc000u) << 2;
    value = (value & 0x007f007f007f007fu) | (value & 0x3f803f803f803f80u) << 1;
    store(at, value | 0x0080808080808080u >> 8 * (8 - size));
    at += size;
  }
  to.truncate(size_t(at - to.data()));
}

inline void put_header(Buffer<char>& to, uint32_t field, size_t size) {
  to.push(char(tag_of(field)));
  put_varint(to, size);
}

inline void put_field(Buffer<char>& to, uint32_t field, Bytes body) {
  put_header(to, field, body.size());
  append(to, body);
}

}  // namespace tfrebuild
