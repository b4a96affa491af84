#include "words.h"

namespace tfrebuild {
namespace {

constexpr uint32_t kNotUtf8 = 0x110000;  // plus the byte

uint32_t next_code_point(const uint8_t*& at, const uint8_t* end) {
  const uint32_t first = *at++;
  if (first < 0x80) return first;
  const int more = first >= 0xf0 ? 3 : first >= 0xe0 ? 2 : 1;
  if (first < 0xc2 || first > 0xf4 || end - at < more) return kNotUtf8 + first;
  uint32_t point = first & (0x3f >> more);
  for (int i = 0; i < more; ++i) {
    if ((at[i] & 0xc0) != 0x80) return kNotUtf8 + first;
    point = point << 6 | (at[i] & 0x3f);
  }
  at += more;
  return point;
}

inline uint64_t absorb(uint64_t state, uint32_t point) { return (state << 23 | state >> 41) * kGolden + point; }

// Calls `visit(hash, first)` for each run of `n` words, until it returns true. Returns whether it did.
template <typename Visit>
bool each_ngram(const uint64_t* words, size_t count, size_t n, Visit visit) {
  uint64_t rolling = 0, leaving = 1;
  for (size_t i = 0; i < count; ++i) {
    rolling = rolling * kGolden + words[i];
    if (i < n) leaving *= kGolden;
    else rolling -= words[i - n] * leaving;
    if (i + 1 >= n && visit(mix(rolling), words + i + 1 - n)) return true;
  }
  return false;
}

using Lanes = uint32_t __attribute__((vector_size(32)));
constexpr size_t kVectors = 4, kAtOnce = kVectors * sizeof(Lanes) / sizeof(uint32_t);

// Hash function i maps an n-gram to factors[i] * its low half + its high half. `count` is a multiple of kAtOnce.
__attribute__((always_inline)) inline void least_hashes(const Buffer<uint64_t>& ngrams, const uint32_t* factors,
                                                        uint32_t* least, size_t count) {
  for (size_t first = 0; first < count; first += kAtOnce) {
    Lanes own[kVectors], best[kVectors];
    std::memcpy(own, factors + first, sizeof own);
    std::memset(best, 0xff, sizeof best);
    for (size_t i = 0; i < ngrams.size(); ++i) {
      const uint32_t low = uint32_t(ngrams[i]), high = uint32_t(ngrams[i] >> 32);
      for (size_t v = 0; v < kVectors; ++v) {
        const Lanes hashed = own[v] * low + high;
        best[v] = hashed < best[v] ? hashed : best[v];
      }
    }
    std::memcpy(least + first, best, sizeof best);
  }
}

#if defined(__x86_64__)
__attribute__((target("avx2"))) void least_hashes_avx2(const Buffer<uint64_t>& ngrams, const uint32_t* factors,
                                                       uint32_t* least, size_t count) {
  least_hashes(ngrams, factors, least, count);
}
#endif

void sign(const Buffer<uint64_t>& ngrams, const std::vector<uint32_t>& factors, std::vector<uint32_t>& least) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) return least_hashes_avx2(ngrams, factors.data(), least.data(), least.size());
#endif
  least_hashes(ngrams, factors.data(), least.data(), least.size());
}

}  // namespace

void Alphabet::split(Bytes text, Buffer<uint64_t>& words) const {
  const uint8_t *at = reinterpret_cast<const uint8_t*>(text.data()), *const end = at + text.size();
  uint64_t state = 0;
  bool in_word = false;
  while (at != end) {
    const uint32_t point = next_code_point(at, end);
    // A byte that is not UTF-8 is most likely a letter of another encoding.
    const Character own = point < count ? characters[point] : Character{point >= kNotUtf8, {point, 0, 0}};
    if (own.role == kLetter || (own.role == kMark && in_word)) {
      state = absorb(state, own.folded[0]);
      for (size_t i = 1; i < 3 && own.folded[i]; ++i) state = absorb(state, own.folded[i]);
      in_word = true;
      continue;
    }
    if (in_word) words.push(mix(state));
    if (own.role == kWordByItself) words.push(mix(own.folded[0]));
    state = 0, in_word = false;
  }
  if (in_word) words.push(mix(state));
}

Buffer<uint64_t> band_keys(const Alphabet& alphabet, const Strings& texts, size_t n, size_t bands, size_t rows) {
  std::vector<uint32_t> factors((bands * rows + kAtOnce - 1) / kAtOnce * kAtOnce), least(factors.size());
  for (size_t i = 0; i < factors.size(); ++i) factors[i] = uint32_t(draw(0, i)) | 1;
  Buffer<uint64_t> keys, words, ngrams;
  for (size_t row = 0; row < texts.count; ++row) {
    words.truncate(0), ngrams.truncate(0);
    alphabet.split(texts[row], words);
    if (words.size() < n) {
      const Bytes spelt(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint64_t));
      const uint64_t whole = hash_bytes(words.size() ? spelt : texts[row], words.size());
      for (size_t band = 0; band < bands; ++band) keys.push(draw(whole, band));
      continue;
    }
    each_ngram(words.data(), words.size(), n, [&](uint64_t hash, const uint64_t*) { return ngrams.push(hash), false; });
    sign(ngrams, factors, least);
    for (size_t band = 0; band < bands; ++band) {
      keys.push(hash_bytes({reinterpret_cast<const char*>(&least[band * rows]), rows * sizeof(uint32_t)}, band));
    }
  }
  return keys;
}

NgramSet::NgramSet(const Alphabet& alphabet, const Strings& texts, size_t n) : n_(n) {
  for (size_t row = 0; row < texts.count; ++row) {
    alphabet.split(texts[row], words_);
    if (words_.size() - bounds_.back() < n) {
      uint64_t hash = 0;
      for (size_t i = bounds_.back(); i < words_.size(); ++i) {
        uint32_t& end = starts_[hash = mix(hash + words_[i])];
        if (!end && i + 1 == words_.size()) end = uint32_t(i + 1);
      }
    }
    bounds_.push_back(words_.size());
  }
  size_t size = 16;
  while (size < 2 * words_.size()) size *= 2;
  slots_.resize(size);
  for (size_t row = 0; row < texts.count; ++row) {
    each_ngram(words_.data() + bounds_[row], bounds_[row + 1] - bounds_[row], n, [&](uint64_t hash, const uint64_t* first) {
      Slot& slot = slots_[slot_of(hash, first)];
      if (!slot.end) slot = {uint32_t(hash >> 32), uint32_t(first + n - words_.data())};
      return false;
    });
  }
}

size_t NgramSet::slot_of(uint64_t hash, const uint64_t* words) const {
  for (size_t at = hash;; ++at) {
    const Slot& slot = slots_[at &= slots_.size() - 1];
    if (!slot.end || (slot.check == hash >> 32 && std::equal(words, words + n_, &words_[slot.end - n_]))) return at;
  }
}

uint32_t NgramSet::short_text_in(const Buffer<uint64_t>& words) const {
  for (size_t first = 0; first < words.size() && !starts_.empty(); ++first) {
    uint64_t hash = 0;
    for (size_t i = first; i < words.size(); ++i) {
      const auto start = starts_.find(hash = mix(hash + words[i]));
      if (start == starts_.end()) break;
      if (start->second) return start->second;
    }
  }
  return 0;
}

Buffer<int64_t> NgramSet::sources_in(const Alphabet& alphabet, const Strings& texts) const {
  Buffer<int64_t> found;
  Buffer<uint64_t> words;
  for (size_t row = 0; row < texts.count; ++row) {
    words.truncate(0);
    alphabet.split(texts[row], words);
    uint32_t end = 0;
    each_ngram(words.data(), words.size(), n_, [&](uint64_t hash, const uint64_t* first) {
      end = slots_[slot_of(hash, first)].end;
      return end != 0;
    });
    if (!end) end = short_text_in(words);
    found.push(std::lower_bound(bounds_.begin(), bounds_.end(), end) - bounds_.begin() - 1);
  }
  return found;
}

}  // namespace tfrebuild
