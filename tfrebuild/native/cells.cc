#include "cells.h"

#include <cmath>
#include <initializer_list>

#include "marks.h"

namespace tfrebuild {
namespace {

constexpr size_t kExampleBytes = 80;
constexpr double kExactInDouble = 9007199254740992.0;

bool is_digit(char c) { return unsigned(c - '0') < 10; }
bool is_letter(char c) { return unsigned((c | 32) - 'a') < 26; }

bool is_one_of(Bytes cell, std::initializer_list<Bytes> words) {
  const auto same = [](char a, char b) { return (is_letter(a) ? a | 32 : a) == b; };
  for (const Bytes word : words) {
    if (cell.size() == word.size() && std::equal(cell.begin(), cell.end(), word.begin(), same)) return true;
  }
  return false;
}

struct Number {
  char sign = 0, mark = 0, exponent_sign = 0;
  Bytes whole, fraction, exponent;

  bool parse(Bytes cell) {
    const char *at = cell.data(), *end = at + cell.size();
    const auto one_of = [&](char a, char b) { return at < end && (*at == a || *at == b) ? *at++ : char(0); };
    const auto digits = [&] {
      const char* first = at;
      while (at < end && is_digit(*at)) ++at;
      return Bytes(first, size_t(at - first));
    };
    sign = one_of('-', '+');
    whole = digits();
    if ((mark = one_of('.', ','))) fraction = digits();
    if (whole.empty() && fraction.empty()) return false;
    if (one_of('e', 'E')) {
      exponent_sign = one_of('-', '+');
      exponent = digits();
      if (exponent.empty() || exponent.size() > 3) return false;
    }
    return at == end;
  }

  // It is spelt without a decimal mark here, so that the locale has no say.
  double magnitude() const {
    const long power = exponent.empty() ? 0 : std::stol(std::string(exponent)) * (exponent_sign == '-' ? -1 : 1);
    const std::string text = std::string(whole).append(fraction) + "e" + std::to_string(power - long(fraction.size()));
    return std::strtod(text.c_str(), nullptr);
  }

  bool fits_int64() const {
    return whole.size() < 19 ||
           (whole.size() == 19 && whole <= (sign == '-' ? "9223372036854775808" : "9223372036854775807"));
  }
};

uint32_t rounding_traits(double value) {
  if (std::isinf(value)) return kHuge;
  if (value > 3.4028235677973362e38) return kOverflows;
  return std::fabs(double(float(value)) - value) >= 1 ? uint32_t(kMoved) : 0;
}

__attribute__((always_inline)) inline uint32_t number_traits(const Number& number) {
  const bool is_integer = !number.mark && number.exponent.empty();
  uint32_t traits = is_integer ? kInteger : kReal;
  if (number.sign == '+') traits |= kUntidy | kPlus;
  if (number.sign == '+' && is_integer && number.whole.size() >= 7) traits |= kLikePhone;
  if (number.sign == '-') traits |= kMinus;
  if (number.whole.size() > 1 && number.whole[0] == '0') traits |= kPadded;
  if (number.mark) traits |= number.mark == '.' ? kPoint : kComma;
  if (!number.exponent.empty()) {
    const double value = number.magnitude();
    traits |= rounding_traits(value);
    if (value != std::floor(value) || value > kExactInDouble) traits |= kFraction;
    const bool is_bare = !number.sign && !number.mark && !number.exponent_sign;
    return is_bare && number.whole.size() > 1 ? traits | kCode : traits;
  }
  if (number.fraction.size() - 1 < 2) traits |= number.fraction.size() == 1 ? kOnePlace : kTwoPlaces;
  if (number.fraction.size() > 1 && number.fraction.back() == '0') traits |= kEndsInZero;
  if (number.fraction.size() == 3 && number.whole.size() - 1 < 3 && number.whole[0] != '0') traits |= kGrouped;
  if (number.fraction.find_first_not_of('0') != Bytes::npos) traits |= kFraction;
  if (number.whole.size() < 8) return traits;
  if (!number.fits_int64()) return traits | (is_integer ? kHuge : kFraction | rounding_traits(number.magnitude()));
  uint64_t whole = 0;
  for (const char digit : number.whole) whole = whole * 10 + uint64_t(digit - '0');
  if (is_integer && uint64_t(double(whole)) != whole) traits |= kLong | kMoved;
  return traits | rounding_traits(traits & kFraction ? number.magnitude() : double(whole));
}

uint32_t word_traits(Bytes cell) {
  if (cell.size() <= 9 && !is_digit(cell.back())) {
    if (is_one_of(cell, {"na", "n/a", "#n/a", "nan", "null"})) return kMissing | kUntidy;
    if (is_one_of(cell, {"true", "false"})) return kTruth | kUntidy;
    if (is_one_of(cell, {"inf", "-inf", "infinity", "-infinity"})) return kInfinite | kFraction;
    if (is_one_of(cell, {"<na>", "-nan", "none", "\\n"})) return kWord | kNearly;
  }
  if (cell[0] == '#' && (cell.back() == '!' || cell.back() == '?')) return kWord | kNearly;
  if (std::any_of(cell.begin(), cell.end(), is_letter)) return kWord;
  const bool nearly = std::any_of(cell.begin(), cell.end(), is_digit) || cell.find_first_not_of("-?.") == Bytes::npos;
  return nearly ? kWord | kNearly : kWord;
}

}  // namespace

Bytes trimmed(Bytes cell) {
  while (!cell.empty() && (cell.front() == ' ' || cell.front() == '\t')) cell.remove_prefix(1);
  while (!cell.empty() && (cell.back() == ' ' || cell.back() == '\t')) cell.remove_suffix(1);
  return cell;
}

uint32_t traits_of(Bytes cell) {
  const Bytes bare = trimmed(cell);
  const uint32_t spaces = bare.size() == cell.size() ? 0 : uint32_t(kUntidy);
  if (bare.empty()) return spaces;
  Number number;
  return spaces | (number.parse(bare) ? number_traits(number) : word_traits(bare));
}

uint32_t traits_within(Bytes cell, Bytes block) {
  if (cell.empty() || cell.size() > 16 || block.data() + block.size() - cell.data() < 16) return traits_of(cell);
  const uint32_t inside = (1u << cell.size()) - 1;
  const uint32_t others = marks_of_sixteen(cell.data(), [](auto c) { return (c < '0') | (c > '9'); }) & inside;
  Number number;
  if (!others) {
    number.whole = cell;
    return number_traits(number);
  }
  const size_t point = size_t(__builtin_ctz(others));
  if (others != 1u << point || point == 0 || cell[point] != '.') return traits_of(cell);
  number.whole = cell.substr(0, point);
  number.mark = '.';
  number.fraction = cell.substr(point + 1);
  return number_traits(number);
}

void tally(std::vector<Tally>& tallies, uint32_t traits, int32_t line, Bytes cell) {
  for (Tally& each : tallies) {
    if (each.traits == traits) return void(++each.count);
  }
  tallies.push_back({traits, 1, line, std::string(cell.substr(0, kExampleBytes))});
}

bool put_number(Buffer<char>& to, Bytes cell, Spelling spelling) {
  Number number;
  cell = trimmed(cell);
  if (cell.empty()) return false;
  if (!number.parse(cell)) {
    const uint32_t traits = word_traits(cell);
    if (traits & kTruth) to.push((cell[0] | 32) == 't' ? '1' : '0');
    if (traits & kInfinite) append(to, cell);
    return traits & (kTruth | kInfinite);
  }
  if (number.sign == '-') to.push('-');
  if (spelling != Spelling::kWhole) {
    for (const char c : cell.substr(number.sign != 0)) to.push(c == ',' ? '.' : c);
  } else if (number.exponent.empty()) {
    append(to, number.whole.empty() ? "0" : number.whole);
  } else {
    append(to, std::to_string(int64_t(std::min(number.magnitude(), kExactInDouble))));
  }
  return true;
}

}  // namespace tfrebuild
