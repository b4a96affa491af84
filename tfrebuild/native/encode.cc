#include "encode.h"

#include <stdexcept>

#include "crc32c.h"
#include "hash.h"

namespace tfrebuild {
namespace {

// The two maps of the record being written.
struct Draft {
  Buffer<char> features, lists, steps, body;

  void clear() {
    features.truncate(0);
    lists.truncate(0);
  }

  void put(Buffer<char>& to, bool keep_empty_lists) const {
    if (features.size()) put_field(to, 1, view(features));
    if (lists.size() || keep_empty_lists) put_field(to, 2, view(lists));
  }
};

Values cell_of(const ColumnView& column, size_t cell, Buffer<char>& body) {
  if (!column.typed[cell]) return {};
  if (column.kind == Kind::kNone) return {Kind::kNone, 0, column.marks_empty ? kEmptyList : Bytes{}};
  const int32_t first = column.offsets[cell], last = column.offsets[cell + 1];
  const uint32_t count = uint32_t(last - first);
  if (column.kind == Kind::kFloat) {
    return {column.kind, count, {reinterpret_cast<const char*>(column.floats + first), size_t{4} * count}};
  }
  body.truncate(0);
  if (column.kind == Kind::kInt64) put_varints(body, column.ints + first, count);
  for (int32_t i = first; column.kind == Kind::kBytes && i < last; ++i) put_field(body, 1, column.strings[size_t(i)]);
  return {column.kind, count, view(body)};
}

// Most cells hold one small value. Then every length takes one byte, and the entry can be written in one go.
bool put_short_entry(Buffer<char>& to, const ColumnView& column, size_t cell) {
  const int32_t first = column.offsets[cell];
  if (column.offsets[cell + 1] - first != 1 || column.kind == Kind::kNone) return false;
  const size_t name = column.name.size();
  const size_t size = column.kind == Kind::kInt64   ? varint_size(uint64_t(column.ints[first]))
                      : column.kind == Kind::kFloat ? 4
                                                    : column.strings[size_t(first)].size();
  if (name + size + 8 > 127) return false;
  char* at = to.extend(name + size + 10);
  const auto header = [&at](uint32_t field, size_t length) { *at++ = char(tag_of(field)), *at++ = char(length); };
  header(1, name + size + 8);
  header(1, name);
  at = std::copy_n(column.name.data(), name, at);
  header(2, size + 4);
  header(uint32_t(column.kind), size + 2);
  header(1, size);
  if (column.kind == Kind::kInt64) {
    uint64_t value = uint64_t(column.ints[first]);
    for (; value >= 0x80; value >>= 7) *at++ = char(value | 0x80);
    *at = char(value);
  } else if (column.kind == Kind::kFloat) {
    store(at, column.floats[first]);
  } else {
    std::copy_n(column.strings[size_t(first)].data(), size, at);
  }
  return true;
}

// Of all the frames, a little more than most take. Growing a large buffer would copy it several times.
size_t likely_size(const std::vector<ColumnView>& columns, size_t rows) {
  size_t size = rows * 2 * kFrameOverhead;
  for (const ColumnView& column : columns) {
    const size_t cells = column.present ? size_t(column.step_offsets[rows]) : rows;
    const size_t values = size_t(column.offsets[cells] - column.offsets[0]);
    size += std::min(values, cells) * (column.name.size() + 16) + values * 4;
    if (column.kind == Kind::kBytes) size += size_t(column.strings.offsets[column.strings.count] - column.strings.offsets[0]);
  }
  return size;
}

// Half of `mix`, which is enough to tell that a value has changed.
uint64_t stirred(uint64_t x) {
  x *= kGolden;
  return x ^ (x >> 32);
}

// Like `field_size`, but quick for the short bodies that most cells have.
size_t short_field_size(size_t body) { return body < 0x80 ? body + 2 : field_size(body); }

// Adds each cell's map entry to its row's size, and its values to the row's hash. `list_size` measures some values.
template <typename ListSize>
void add_entries(const ColumnView& column, Buffer<uint64_t>& sizes, Buffer<uint64_t>& hashes, ListSize list_size) {
  const size_t name = field_size(column.name.size());
  const uint64_t seed = hash_bytes(column.name, 0);
  const bool* typed = column.typed;
  const int32_t* offsets = column.offsets;
  uint64_t *row_sizes = sizes.data(), *row_hashes = hashes.data();
  for (size_t row = 0, rows = sizes.size(); row < rows; ++row) {
    if (!typed[row]) continue;
    uint64_t hash = seed;
    const size_t list = list_size(size_t(offsets[row]), size_t(offsets[row + 1]), hash);
    row_hashes[row] += stirred(hash);
    row_sizes[row] += name + list < 120 ? name + list + 6 : field_size(name + field_size(field_size(list)));
  }
}

void add_entries(const ColumnView& column, Buffer<uint64_t>& sizes, Buffer<uint64_t>& hashes) {
  if (column.kind == Kind::kBytes) {
    return add_entries(column, sizes, hashes, [&](size_t first, size_t end, uint64_t& hash) {
      size_t size = 0;
      for (size_t i = first; i < end; ++i) {
        size += short_field_size(column.strings[i].size());
        hash = stirred(hash + column.strings[i].size()) ^ crc32c(column.strings[i], 0);
      }
      return size;
    });
  }
  if (column.kind == Kind::kFloat) {
    return add_entries(column, sizes, hashes, [&](size_t first, size_t end, uint64_t& hash) {
      for (size_t i = first; i < end; ++i) hash = stirred(hash) ^ load<uint32_t>(reinterpret_cast<const char*>(column.floats + i));
      return first == end ? 0 : short_field_size(4 * (end - first));
    });
  }
  add_entries(column, sizes, hashes, [&](size_t first, size_t end, uint64_t& hash) {
    size_t size = 0;
    for (size_t i = first; i < end; ++i) {
      size += varint_size(uint64_t(column.ints[i]));
      hash = stirred(hash) ^ uint64_t(column.ints[i]);
    }
    return size ? short_field_size(size) : 0;
  });
}

Values as_floats(const Values& values, ToFloat how, Buffer<char>& body) {
  if (how == ToFloat::kNo || values.kind != Kind::kInt64) return values;
  body.truncate(0);
  values.each_int([&](int64_t value) {
    const char* bits = reinterpret_cast<const char*>(&value);
    store(body.extend(4), how == ToFloat::kByValue ? float(value) : float(load<double>(bits)));
  });
  return {Kind::kFloat, values.count, view(body)};
}

bool changes(const Edit* edit, const Entry& entry, const Parser& parser) {
  if (!edit) return false;
  if (edit->new_name != edit->name) return true;
  bool integers = entry.values.kind == Kind::kInt64;
  for (size_t i = 0; edit->sequence && i < entry.steps; ++i) integers |= parser.step(entry, i).kind == Kind::kInt64;
  return edit->to_float != ToFloat::kNo && integers;
}

void put_edited(Draft& draft, const Edit& edit, const Entry& entry, const Parser& parser) {
  if (!edit.new_name) return;
  if (!edit.sequence) return put_entry(draft.features, *edit.new_name, as_floats(entry.values, edit.to_float, draft.body));
  draft.steps.truncate(0);
  for (size_t i = 0; i < entry.steps; ++i) {
    put_feature(draft.steps, 1, as_floats(parser.step(entry, i), edit.to_float, draft.body));
  }
  put_list_entry(draft.lists, *edit.new_name, view(draft.steps));
}

}  // namespace

FrameBuffer encode_columns(const std::vector<ColumnView>& columns, size_t rows) {
  FrameBuffer out;
  out.data.reserve(likely_size(columns, rows));
  Draft draft;
  for (size_t row = 0; row < rows; ++row) {
    draft.clear();
    for (const ColumnView& column : columns) {
      if (!column.present) {
        if (!column.typed[row] || put_short_entry(draft.features, column, row)) continue;
        put_entry(draft.features, column.name, cell_of(column, row, draft.body));
      } else if (column.present[row]) {
        draft.steps.truncate(0);
        for (int32_t cell = column.step_offsets[row]; cell < column.step_offsets[row + 1]; ++cell) {
          put_feature(draft.steps, 1, cell_of(column, size_t(cell), draft.body));
        }
        put_list_entry(draft.lists, column.name, view(draft.steps));
      }
    }
    out.open();
    draft.put(out.data, false);
    out.close();
  }
  return out;
}

Measures measure_records(const Frames& frames, const std::vector<ColumnView>& columns) {
  Measures measures;
  Buffer<uint64_t> added;
  std::fill_n(added.extend(frames.count), frames.count, 0);
  std::fill_n(measures.hashes.extend(frames.count), frames.count, 0);
  for (const ColumnView& column : columns) {
    if (column.present) throw std::invalid_argument("a feature list cannot be measured");
    if (column.kind != Kind::kNone) add_entries(column, added, measures.hashes);
  }
  for (size_t row = 0; row < frames.count; ++row) {
    const Bytes payload = frames.payload(row);
    Bytes features;
    uint32_t tag;
    Cursor cursor(payload);
    const bool has_features = cursor.tag(tag) && tag == tag_of(1) && cursor.delimited(features);
    const size_t rest = payload.size() - (has_features ? field_size(features.size()) : 0);
    const size_t all = features.size() + added[row];
    measures.sizes.push(uint32_t(std::min<size_t>(kFrameOverhead + rest + (all ? field_size(all) : 0), UINT32_MAX)));
  }
  return measures;
}

FrameBuffer edit_records(const Frames& frames, const std::vector<Edit>& edits, const Frames* added) {
  Parser parser, extra;
  std::vector<const Edit*> by_id[2];  // ids are handed out in order, so the edited names come first
  for (const Edit& edit : edits) {
    if (parser.section(edit.sequence).id_of(edit.name) != by_id[edit.sequence].size()) {
      throw std::invalid_argument("two edits name one feature");
    }
    by_id[edit.sequence].push_back(&edit);
  }
  FrameBuffer out;
  Draft draft;
  for (size_t row = 0; row < frames.count; ++row) {
    if (parser.parse(frames.payload(row)) != Verdict::kExample) throw std::invalid_argument("a record is no Example");
    draft.clear();
    bool changed = added && !added->payload(row).empty();
    for (const bool sequence : {false, true}) {
      for (const Entry& entry : parser.section(sequence)) {
        const Edit* edit = entry.id < by_id[sequence].size() ? by_id[sequence][entry.id] : nullptr;
        if (changes(edit, entry, parser)) {
          changed = true;
          put_edited(draft, *edit, entry, parser);
        } else {
          put_field(sequence ? draft.lists : draft.features, 1, entry.raw);
        }
      }
    }
    if (!changed) {
      out.copy(frames.frame(row));
      continue;
    }
    if (added) {
      if (extra.parse(added->payload(row)) == Verdict::kMalformed) throw std::invalid_argument("a record is no Example");
      for (const bool sequence : {false, true}) {
        for (const Entry& entry : extra.section(sequence)) put_field(sequence ? draft.lists : draft.features, 1, entry.raw);
      }
    }
    out.open();
    draft.put(out.data, parser.has_lists_field());
    for (const Bytes field : parser.unknown_top_level()) append(out.data, field);
    out.close();
  }
  return out;
}

}  // namespace tfrebuild
