// A growable array that leaves new memory untouched and can hand it to NumPy.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string_view>
#include <utility>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "tfrebuild needs a little-endian processor"
#endif

namespace tfrebuild {

using Bytes = std::string_view;

template <typename T>
T load(const char* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
void store(char* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

template <typename T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)),
        size_(std::exchange(other.size_, 0)),
        capacity_(std::exchange(other.capacity_, 0)) {}
  ~Buffer() { std::free(data_); }

  T* data() const { return data_; }
  size_t size() const { return size_; }
  T& operator[](size_t i) const { return data_[i]; }
  void truncate(size_t size) { size_ = size; }

  void reserve(size_t capacity) {
    if (capacity <= capacity_) return;
    void* grown = std::realloc(data_, capacity * sizeof(T));
    if (!grown) throw std::bad_alloc();
    data_ = static_cast<T*>(grown);
    capacity_ = capacity;
  }

  // Returns `count` new elements for the caller to fill.
  T* extend(size_t count) {
    if (size_ + count > capacity_) reserve(std::max({size_ + count, capacity_ * 2, size_t{16}}));
    size_ += count;
    return data_ + size_ - count;
  }

  void push(T value) { *extend(1) = value; }

  void append(const void* from, size_t count) {
    if (count) std::memcpy(extend(count), from, count * sizeof(T));
  }

  // The caller frees the result, which is never null.
  T* release() {
    reserve(1);
    size_ = capacity_ = 0;
    return std::exchange(data_, nullptr);
  }

 private:
  T* data_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

inline Bytes view(const Buffer<char>& buffer) { return {buffer.data(), buffer.size()}; }
inline void append(Buffer<char>& to, Bytes bytes) { to.append(bytes.data(), bytes.size()); }

// Byte strings in Arrow's layout, borrowed.
struct Strings {
  const int32_t* offsets = nullptr;
  const char* data = nullptr;
  size_t count = 0;

  Bytes operator[](size_t i) const { return {data + offsets[i], size_t(offsets[i + 1] - offsets[i])}; }
};

// Byte strings in Arrow's layout, owned.
struct StringBuffer {
  Buffer<int32_t> offsets;
  Buffer<char> data;

  StringBuffer() { offsets.push(0); }

  // Ends the string that was appended to `data`.
  void close() {
    if (data.size() > INT32_MAX) throw std::bad_alloc();
    offsets.push(int32_t(data.size()));
  }

  void push(Bytes value) {
    append(data, value);
    close();
  }
};

}  // namespace tfrebuild
