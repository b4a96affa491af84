#include "scanner.h"

namespace tfrebuild {

constexpr size_t kLargestReserved = 24 << 20;

Column::Column(size_t rows, bool zeroes) : zeroes_ints(zeroes) {
  typed.reserve(rows);
  offsets.reserve(rows + 1);
  offsets.push(0);
  step_offsets.push(0);
}

bool Column::accept(Kind next) {
  kinds |= uint8_t(1 << int(next));
  if (kind == Kind::kNone) {
    kind = next;
  } else if (kind == Kind::kBytes || next == Kind::kBytes) {
    return false;
  } else if (kind == Kind::kInt64) {
    for (size_t i = 0; i < size_t(values_); ++i) floats.push(zeroes_ints ? 0 : float(ints[i]));
    kind = Kind::kFloat;
  }
  return true;
}

__attribute__((always_inline)) inline void Column::add_cell(const Values& values) {
  const bool usable = values.kind != Kind::kNone && (values.kind == kind || accept(values.kind));
  if (usable) {
    values_ += int32_t(values.count);
    if (values.kind == Kind::kBytes) {
      values.each_bytes([this](Bytes value) { strings.push(value); });
    } else if (values.kind == Kind::kFloat) {
      if (values.count == 1) {
        floats.append(values.body.data(), 1);  // a constant size, so no call
      } else {
        floats.append(values.body.data(), values.count);
      }
    } else if (kind == Kind::kFloat) {
      values.each_int([this](int64_t value) { floats.push(float(value)); });
    } else if (!zeroes_ints) {
      int64_t* to = ints.extend(values.count);
      values.each_int([&to](int64_t value) { *to++ = value; });
    }
  }
  typed.push(usable || (values.kind == Kind::kNone && values.body == kEmptyList));
  offsets.push(values_);
}

inline void Column::add_absent(size_t cells) {
  std::fill_n(typed.extend(cells), cells, false);
  std::fill_n(offsets.extend(cells), cells, values_);
}

Scanner::Scanner(const std::vector<ColumnName>& columns, std::optional<ProfileOptions> profile, bool digests,
                 bool zeroes_ints)
    : string_bytes_(columns.size()),
      options_(profile),
      profile_(profile.value_or(ProfileOptions{})),
      digests_(digests),
      zeroes_ints_(zeroes_ints) {
  for (const auto& [name, sequence] : columns) wanted_.emplace_back(parser_.section(sequence).id_of(name), sequence);
}

void Scanner::project(std::vector<Column>& columns, size_t row) const {
  for (size_t i = 0; i < wanted_.size(); ++i) {
    const auto [id, sequence] = wanted_[i];
    const Entry* entry = parser_.section(sequence).find(id);
    Column& column = columns[i];
    if (!sequence) {
      if (!entry) continue;  // absent cells are added in runs, since wide data is mostly those
      if (column.typed.size() < row) column.add_absent(row - column.typed.size());
      column.add_cell(entry->values);
      continue;
    }
    for (size_t step = 0; entry && step < entry->steps; ++step) column.add_cell(parser_.step(*entry, step));
    column.present.push(entry != nullptr);
    column.step_offsets.push(int32_t(column.typed.size()));
  }
}

Digest Scanner::digest_cell(const Values& values, Digest key) {
  key.low += uint64_t{values.count} << 2 | uint64_t(values.kind);
  if (values.kind == Kind::kBytes && values.count) {
    values.each_bytes([&key](Bytes value) { key = digest_bytes(value, key); });
    return key;
  }
  if (values.kind != Kind::kInt64) return digest_bytes(values.body, key);
  scratch_.truncate(0);
  values.each_int([this](int64_t value) { scratch_.push(value); });
  return digest_bytes({reinterpret_cast<const char*>(scratch_.data()), scratch_.size() * 8}, key);
}

Digest Scanner::digest_record() {
  // A sum, because the order of map entries means nothing.
  Digest sum;
  const auto add = [&sum](Digest part) { sum.low += part.low, sum.high += part.high; };
  for (const Entry& entry : parser_.features) add(digest_cell(entry.values, digest_bytes(entry.name)));
  for (const Entry& entry : parser_.lists) {
    Digest chain = digest_bytes(entry.name, {1, 0});
    for (size_t step = 0; step < entry.steps; ++step) chain = digest_cell(parser_.step(entry, step), chain);
    add(chain);
  }
  for (const Bytes field : parser_.unknown_top_level()) add(digest_bytes(field, {2, 0}));
  return sum;
}

Scanned Scanner::scan(const Frames& frames, uint64_t first_record, const Files& files) {
  Scanned scanned;
  scanned.columns.reserve(wanted_.size());
  for (const size_t size : string_bytes_) {
    scanned.columns.emplace_back(frames.count, zeroes_ints_).strings.data.reserve(size + size / 8);
  }
  auto file = files.begin();
  for (size_t row = 0, record = first_record; row < frames.count; ++row) {
    const bool example = parser_.parse(frames.payload(row)) == Verdict::kExample;
    if (!example) scanned.foreign.push(int64_t(row));
    if (example && options_) profile_.add(parser_, record);
    if (digests_) scanned.digests.push(example ? digest_record() : digest_bytes(frames.payload(row), {3, 0}));
    project(scanned.columns, row);
    if (++record; file != files.end() && record == file->second) {
      end_file(file++->first);
      record = 0;
    }
  }
  for (size_t i = 0; i < wanted_.size(); ++i) {
    Column& column = scanned.columns[i];
    if (!wanted_[i].second) column.add_absent(frames.count - column.typed.size());
    string_bytes_[i] = std::min(column.strings.data.size(), kLargestReserved);
  }
  return scanned;
}

Profile Scanner::take_profile() { return std::exchange(profile_, Profile(options_.value_or(ProfileOptions{}))); }

}  // namespace tfrebuild
