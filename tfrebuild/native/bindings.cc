// With dicts.h, the only file that knows Python. Every call checks its arguments, then works without the GIL.
// _native.pyi documents the functions.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <numeric>
#include <system_error>

#include "bins.h"
#include "csv.h"
#include "dicts.h"
#include "encode.h"
#include "gather.h"
#include "groups.h"
#include "joining.h"
#include "json.h"
#include "key_index.h"
#include "permute.h"
#include "ranking_lists.h"
#include "scanner.h"
#include "system.h"
#include "words.h"

namespace py = pybind11;
using namespace py::literals;
using namespace tfrebuild;

namespace {

template <typename T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

// Offsets and data of an Arrow binary array.
using StringArrays = std::pair<Array<int32_t>, Array<uint8_t>>;

void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

template <typename Work>
auto without_gil(Work work) {
  py::gil_scoped_release released;
  return work();
}

// Keeps a Python buffer alive and in place.
class Borrowed {
 public:
  explicit Borrowed(const py::buffer& buffer, bool writable = false) : info_(buffer.request(writable)) {
    require(info_.ndim == 1 && (info_.size <= 1 || info_.strides[0] == info_.itemsize), "a flat buffer is needed");
  }
  char* data() const { return static_cast<char*>(info_.ptr); }
  Bytes bytes() const { return {data(), size_t(info_.size * info_.itemsize)}; }

 private:
  py::buffer_info info_;
};

template <typename As, typename T>
py::array_t<As> to_numpy_as(Buffer<T>& buffer) {
  const size_t size = buffer.size() * sizeof(T) / sizeof(As);
  void* data = buffer.release();
  return py::array_t<As>(py::ssize_t(size), static_cast<As*>(data), py::capsule(data, [](void* owned) { free(owned); }));
}

template <typename T>
py::array_t<T> to_numpy(Buffer<T>& buffer) {
  return to_numpy_as<T>(buffer);
}

py::tuple to_python(StringBuffer& strings) {
  return py::make_tuple(to_numpy(strings.offsets), to_numpy_as<uint8_t>(strings.data));
}

py::tuple to_python(FrameBuffer frames) {
  return py::make_tuple(to_numpy_as<uint8_t>(frames.data), to_numpy(frames.starts));
}

template <typename T>
void require_offsets(const Array<T>& offsets, size_t count, size_t limit) {
  require(size_t(offsets.size()) == count + 1, "offsets have the wrong length");
  const T* at = offsets.data();
  require(at[0] >= 0 && std::is_sorted(at, at + count + 1) && size_t(at[count]) <= limit, "offsets are out of range");
}

Strings strings_of(const StringArrays& arrays) {
  require(arrays.first.size() > 0, "offsets are missing");
  const size_t count = size_t(arrays.first.size()) - 1;
  require_offsets(arrays.first, count, size_t(arrays.second.size()));
  return {arrays.first.data(), reinterpret_cast<const char*>(arrays.second.data()), count};
}

Frames frames_of(const Borrowed& data, const Array<int64_t>& starts) {
  const Frames frames{data.data(), starts.data(), size_t(starts.size())};
  const size_t size = data.bytes().size();
  for (size_t i = 0; i < frames.count; ++i) {
    const size_t start = size_t(frames.starts[i]);
    require(start < size && size - start >= kFrameOverhead && frames.payload(i).size() <= size - start - kFrameOverhead,
            "a frame lies outside its buffer");
  }
  return frames;
}

template <typename Map>
auto map_strings(const StringArrays& arrays, Map map) {
  const Strings strings = strings_of(arrays);
  return without_gil([&] {
    Buffer<decltype(map(Bytes{}))> results;
    results.reserve(strings.count);
    for (size_t i = 0; i < strings.count; ++i) results.push(map(strings[i]));
    return results;
  });
}

Alphabet alphabet_of(const Array<uint32_t>& table) {
  require(table.ndim() == 2 && table.shape(1) == 4, "an alphabet has four columns");
  return {reinterpret_cast<const Alphabet::Character*>(table.data()), size_t(table.shape(0))};
}

constexpr const char* kKindNames[] = {nullptr, "bytes", "float", "int64"};

template <typename T>
py::object to_python(const Range<T>& range) {
  return range.empty() ? py::object(py::none()) : py::make_tuple(range.low, range.high);
}

py::object to_python(const std::optional<Tensor>& tensor) {
  return tensor ? py::make_tuple(tensor->dtype, py::tuple(py::cast(tensor->shape))) : py::object(py::none());
}

// In units of 2^-149, the least float32.
py::object to_python(const Sum& sum) {
  py::object total = py::int_(0);
  const auto add = [&total](__int128 part, int shift) {
    if (!part) return;
    total = total + (((py::int_(int64_t(part >> 64)) << py::int_(64)) + py::int_(uint64_t(part))) << py::int_(shift));
  };
  add(sum.ints, 149);
  for (int i = 0; i < 8; ++i) add(sum.floats[i], 32 * i);
  return total;
}

py::dict to_python(const FeatureProfile& feature, uint32_t first_file) {
  const py::object from_bytes = py::type::of(py::int_()).attr("from_bytes");
  const auto as_int = [&](const FeatureProfile::Files& files) -> py::object {
    if (files.set.empty()) return py::int_(0);
    return from_bytes(py::bytes(reinterpret_cast<const char*>(files.set.data()), files.set.size()), "little")
           << py::int_(first_file);
  };
  py::dict first, files_by_kind, contents, common;
  for (size_t kind = 1; kind < 4; ++kind) {
    if (!feature.cells[kind]) continue;
    first[kKindNames[kind]] = py::make_tuple(feature.files_by_kind[kind].first, feature.first_record[kind]);
    files_by_kind[kKindNames[kind]] = as_int(feature.files_by_kind[kind]);
  }
  py::object inexact = py::none();
  if (feature.inexact) {
    inexact = py::make_tuple(py::make_tuple(feature.files_with_inexact.first, feature.inexact->second), feature.inexact->first);
  }
  // -0.0 ties with 0.0, and which came first must not show.
  const Range<float> floats{feature.floats.low + 0.0f, feature.floats.high + 0.0f};
  for (size_t content = 0; content < kContents; ++content) {
    if (feature.contents[content]) contents[kContentNames[content]] = feature.contents[content];
  }
  for (const auto& item : feature.common_bytes.items()) common[py::str(item.value)] = item.count;
  if (feature.common_ints.exact()) {
    for (const auto& item : feature.common_ints.items()) common[py::int_(load<int64_t>(item.value.data()))] = item.count;
  }
  return py::dict("first"_a = first, "files_by_kind"_a = files_by_kind, "files"_a = as_int(feature.files),
                  "files_with_lists"_a = as_int(feature.files_with_lists), "present"_a = feature.present, "size"_a = feature.bytes,
                  "kindless"_a = feature.cells[0], "empty"_a = feature.empty_cells,
                  "length"_a = to_python(feature.length), "steps"_a = to_python(feature.steps),
                  "contents"_a = contents, "value_size"_a = to_python(feature.value_size),
                  "tensor"_a = to_python(feature.tensor), "inexact"_a = inexact,
                  "ints"_a = to_python(feature.ints), "floats"_a = to_python(floats), "nans"_a = feature.nans,
                  "total"_a = to_python(feature.sum), "summed"_a = feature.sum.count,
                  "width"_a = to_python(feature.width), "height"_a = to_python(feature.height), "common"_a = common,
                  "pixel_bits"_a = feature.pixels,
                  "small_ints"_a = from_bytes(
                      py::bytes(reinterpret_cast<const char*>(feature.small_ints.data()), feature.small_ints.size()), "little"),
                  "common_is_exact"_a = feature.common_bytes.exact() && feature.common_ints.exact());
}

py::tuple to_python(Column& column, bool sequence) {
  py::list kinds;
  for (size_t kind = 1; kind < 4; ++kind) {
    if (column.kinds >> kind & 1) kinds.append(kKindNames[kind]);
  }
  py::object values = py::none(), steps = py::none();
  if (column.kind == Kind::kBytes) values = to_python(column.strings);
  if (column.kind == Kind::kFloat) values = to_numpy(column.floats);
  if (column.kind == Kind::kInt64 && !column.zeroes_ints) values = to_numpy(column.ints);
  if (column.kind == Kind::kInt64 && column.zeroes_ints) {
    const int32_t count = column.offsets[column.offsets.size() - 1];
    values = py::module_::import("numpy").attr("broadcast_to")(int64_t{0}, count);  // it takes no memory
  }
  if (sequence) steps = py::make_tuple(to_numpy(column.present), to_numpy(column.step_offsets));
  return py::make_tuple(kinds, values, to_numpy(column.typed), to_numpy(column.offsets), steps);
}

using BinArrays = std::tuple<Array<int64_t>, Array<int64_t>, int>;

py::tuple bin_keys(const BinArrays& before, size_t most, const Array<int64_t>& added,
                   const std::optional<Array<int64_t>>& added_counts) {
  require(!added_counts || added_counts->size() == added.size(), "lengths differ");
  const auto& [keys, counts, lost_bits] = before;
  require(most > 1 && most <= Bins::kSlots / 8 && keys.size() == counts.size() && size_t(keys.size()) <= most &&
              lost_bits >= 0 && lost_bits < 64 &&
              std::adjacent_find(keys.data(), keys.data() + keys.size(), std::greater_equal()) == keys.data() + keys.size(),
          "these are no bins");
  std::vector<Bins::Bin> known(size_t(keys.size()));
  for (size_t i = 0; i < known.size(); ++i) known[i] = {keys.data()[i], counts.data()[i]};
  Bins bins(std::move(known), lost_bits, most);
  const int64_t *const each = added.data(), *const times = added_counts ? added_counts->data() : nullptr;
  const size_t size = size_t(added.size());
  Buffer<int64_t> all_keys, all_counts;
  without_gil([&] {
    for (size_t i = 0; i < size; ++i) bins.add(each[i], times ? times[i] : 1);
    for (const auto& [key, count] : bins.finish()) all_keys.push(key), all_counts.push(count);
  });
  return py::make_tuple(to_numpy(all_keys), to_numpy(all_counts), bins.lost_bits());
}

class PythonScanner {
 public:
  using Names = std::vector<std::pair<std::string, bool>>;

  PythonScanner(const Names& columns, bool profile, bool values, bool widening, bool digests, bool zeroes_ints)
      : names_(named(columns)),
        scanner_(names_, profile ? std::optional(ProfileOptions{values, widening}) : std::nullopt, digests, zeroes_ints) {}

  py::tuple scan(const py::buffer& data, const Array<int64_t>& starts, uint64_t first_record, const Scanner::Files& files) {
    const Borrowed borrowed(data);
    Scanned scanned = without_gil([&] { return scanner_.scan(frames_of(borrowed, starts), first_record, files); });
    py::list columns;
    for (size_t i = 0; i < names_.size(); ++i) columns.append(to_python(scanned.columns[i], names_[i].sequence));
    return py::make_tuple(columns, to_numpy(scanned.foreign), to_numpy_as<uint8_t>(scanned.digests));
  }

  void end_file(uint32_t number) { scanner_.end_file(number); }

  py::tuple take_profile() {
    const Profile profile = scanner_.take_profile();
    py::dict features;
    for (const bool sequence : {false, true}) {
      const auto& section = sequence ? profile.lists : profile.features;
      for (uint32_t id = 0; id < section.size(); ++id) {
        if (!section[id].present) continue;
        features[py::make_tuple(scanner_.parser().section(sequence).name(id), sequence)] =
            to_python(section[id], profile.first_file.value_or(0));
      }
    }
    return py::make_tuple(features, profile.sequence_records);
  }

  Names names() const {
    Names found;
    for (const bool sequence : {false, true}) {
      const Section& section = scanner_.parser().section(sequence);
      for (uint32_t id = 0; id < section.names(); ++id) found.emplace_back(section.name(id), sequence);
    }
    return found;
  }

 private:
  static std::vector<ColumnName> named(const Names& columns) {
    std::vector<ColumnName> names;
    for (const auto& [name, sequence] : columns) names.push_back({name, sequence});
    return names;
  }

  std::vector<ColumnName> names_;
  Scanner scanner_;
};

using Steps = std::optional<std::pair<Array<bool>, Array<int32_t>>>;
using ColumnArrays = std::tuple<std::string, py::object, Array<bool>, Array<int32_t>, Steps>;

ColumnView view_of(const ColumnArrays& arrays, size_t rows, py::list& keep_alive) {
  const auto& [name, values, typed, offsets, steps] = arrays;
  ColumnView column;
  column.name = name;
  column.typed = typed.data();
  column.offsets = offsets.data();
  size_t value_count = 0;
  if (py::isinstance<py::tuple>(values)) {
    const auto strings = values.cast<StringArrays>();
    keep_alive.append(py::make_tuple(strings.first, strings.second));
    column.kind = Kind::kBytes;
    column.strings = strings_of(strings);
    value_count = column.strings.count;
  } else if (!values.is_none()) {
    const bool floats = py::isinstance<Array<float>>(values);
    require(floats || py::isinstance<Array<int64_t>>(values), "values must be float32, int64 or strings");
    const auto numbers = values.cast<py::array>();
    column.kind = floats ? Kind::kFloat : Kind::kInt64;
    column.floats = static_cast<const float*>(numbers.data());
    column.ints = static_cast<const int64_t*>(numbers.data());
    value_count = size_t(numbers.size());
  }
  require_offsets(offsets, size_t(typed.size()), value_count);
  require(size_t(steps ? steps->first.size() : typed.size()) == rows, "a column has the wrong length");
  if (steps) {
    require_offsets(steps->second, rows, size_t(typed.size()));
    column.present = steps->first.data();
    column.step_offsets = steps->second.data();
  }
  return column;
}

void bind_framing(py::module_& m) {
  m.def("crc32c", [](const py::buffer& data, uint32_t crc, bool portable) {
    const Borrowed borrowed(data);
    return without_gil([&] { return (portable ? crc32c_portable : crc32c)(borrowed.bytes(), crc); });
  }, "data"_a, "crc"_a = 0, "portable"_a = false);
  m.def("mask_crc", mask_crc);
  m.def("scan_frames", [](const py::buffer& data, size_t limit) {
    constexpr const char* kStops[] = {"limit", "incomplete", "bad_length", "bad_payload"};
    const Borrowed borrowed(data);
    Scan scan = without_gil([&] { return scan_frames(borrowed.bytes(), limit); });
    return py::make_tuple(to_numpy(scan.starts), to_numpy(scan.sizes), to_numpy(scan.crcs), scan.end,
                          kStops[int(scan.stop)], scan.length);
  });
  m.def("find_header", [](const py::buffer& data) {
    const Borrowed borrowed(data);
    return without_gil([&] { return find_header(borrowed.bytes()); });
  });
  m.def("frame_payloads", [](const StringArrays& payloads) {
    const Strings strings = strings_of(payloads);
    return to_python(without_gil([&] {
      FrameBuffer frames;
      for (size_t i = 0; i < strings.count; ++i) {
        frames.open();
        append(frames.data, strings[i]);
        frames.close();
      }
      return frames;
    }));
  });
  py::class_<Resync>(m, "Resync")
      .def(py::init<bool>(), "accept_proof"_a = true)
      .def("feed", [](Resync& resync, const py::buffer& window, uint64_t offset, bool last) {
        const Borrowed borrowed(window);
        return without_gil([&] { return resync.feed(borrowed.bytes(), offset, last); });
      })
      .def_property_readonly("proven_end", &Resync::proven_end)
      .def_property_readonly("trusted_start", &Resync::trusted_start)
      .def("doubtful", [](const Resync& resync) {
        py::list chains;
        for (const auto& chain : resync.doubtful()) chains.append(py::make_tuple(chain.start, chain.end, chain.frames));
        return chains;
      });
}

void bind_records(py::module_& m) {
  py::class_<PythonScanner>(m, "Scanner")
      .def(py::init<const PythonScanner::Names&, bool, bool, bool, bool, bool>(), "columns"_a, py::kw_only(),
           "profile"_a = false, "values"_a = false, "widening"_a = false, "digests"_a = false, "zeroes_ints"_a = false)
      .def("scan", &PythonScanner::scan, "data"_a, "starts"_a, "first_record"_a = 0, "files"_a = Scanner::Files())
      .def("end_file", &PythonScanner::end_file)
      .def("names", &PythonScanner::names)
      .def("take_profile", &PythonScanner::take_profile);
  m.def("kinds_of", [](const py::buffer& data, const Array<int64_t>& starts, const std::string& name, bool sequence) {
    const Borrowed borrowed(data);
    Buffer<uint8_t> kinds;
    without_gil([&] {
      const Frames frames = frames_of(borrowed, starts);
      Parser parser;
      const uint32_t id = parser.section(sequence).id_of(name);
      for (size_t row = 0; row < frames.count; ++row) {
        parser.parse(frames.payload(row));
        const Entry* entry = parser.section(sequence).find(id);
        int bits = entry && !sequence ? 1 << int(entry->values.kind) : 0;
        for (size_t i = 0; entry && sequence && i < entry->steps; ++i) bits |= 1 << int(parser.step(*entry, i).kind);
        kinds.push(uint8_t(bits >> 1));
      }
    });
    return to_numpy(kinds);
  });
  m.def("encode_columns", [](const std::vector<ColumnArrays>& columns, size_t rows, bool marks_empty) {
    py::list keep_alive;
    std::vector<ColumnView> views;
    for (const ColumnArrays& column : columns) views.push_back(view_of(column, rows, keep_alive));
    for (ColumnView& view : views) view.marks_empty = marks_empty;
    return to_python(without_gil([&] { return encode_columns(views, rows); }));
  }, "columns"_a, "rows"_a, "marks_empty"_a = false);
  m.def("measure_records", [](const py::buffer& data, const Array<int64_t>& starts, const std::vector<ColumnArrays>& columns) {
    const Borrowed borrowed(data);
    py::list keep_alive;
    std::vector<ColumnView> views;
    for (const ColumnArrays& column : columns) views.push_back(view_of(column, size_t(starts.size()), keep_alive));
    Measures measures = without_gil([&] { return measure_records(frames_of(borrowed, starts), views); });
    return py::make_tuple(to_numpy(measures.sizes), to_numpy(measures.hashes));
  });
  m.def("join_lists", [](const py::buffer& data, const Array<int64_t>& starts, const std::string& name,
                         const std::optional<std::string>& separator, const Array<int64_t>& skipped,
                         const Array<int64_t>& counts, const Array<int64_t>& sizes) {
    require(skipped.size() == starts.size() && counts.size() == starts.size(), "lengths differ");
    const Borrowed borrowed(data);
    const std::vector<int64_t> wanted(sizes.data(), sizes.data() + sizes.size());
    return to_python(without_gil([&] {
      return join_lists(frames_of(borrowed, starts), name, separator, {skipped.data(), counts.data()}, wanted);
    }));
  });
  m.def("edit_records", [](const py::buffer& data, const Array<int64_t>& starts,
                           const std::vector<std::tuple<std::string, bool, std::optional<std::string>, int>>& rules,
                           const std::optional<std::pair<py::buffer, Array<int64_t>>>& added) {
    const Borrowed borrowed(data);
    require(!added || added->second.size() == starts.size(), "one added record a record is needed");
    const Borrowed added_data(added ? added->first : data);
    std::vector<Edit> edits;
    for (const auto& [name, sequence, new_name, how] : rules) edits.push_back({name, sequence, new_name, ToFloat(how)});
    return to_python(without_gil([&] {
      const Frames extra = frames_of(added_data, added ? added->second : starts);
      return edit_records(frames_of(borrowed, starts), edits, added ? &extra : nullptr);
    }));
  });
}

void bind_contents(py::module_& m) {
  m.def("is_utf8", [](const StringArrays& values) {
    auto valid = map_strings(values, is_utf8);
    return to_numpy(valid);
  });
  m.def("dicts_of", dicts_of);
  py::class_<DictColumns>(m, "DictColumns")
      .def(py::init<py::object>())
      .def("add", &DictColumns::add)
      .def("take", &DictColumns::take);
  m.def("python_strings", [](const StringArrays& values, const Array<bool>& is_text) {
    const Strings strings = strings_of(values);
    require(size_t(is_text.size()) == strings.count, "each string needs a flag");
    py::list made(strings.count);
    for (size_t i = 0; i < strings.count; ++i) {
      const Bytes value = strings[i];
      made[i] = is_text.data()[i] ? py::object(py::str(value.data(), value.size())) : py::bytes(value.data(), value.size());
    }
    return made;
  });
  m.def("describe", [](const py::bytes& value) {
    const Bytes bytes = value;
    const Content content = classify(bytes);
    const auto size = image_size(bytes, content);
    return py::make_tuple(kContentNames[int(content)],
                          size ? py::make_tuple(size->width, size->height) : py::object(py::none()),
                          to_python(parse_tensor(bytes)));
  });
  m.def("unpack_tensors", [](const StringArrays& values, uint32_t dtype, size_t rank) {
    const Strings strings = strings_of(values);
    StringBuffer contents;
    Buffer<int64_t> shapes;
    without_gil([&] {
      for (size_t i = 0; i < strings.count; ++i) {
        const auto tensor = parse_tensor(strings[i]);
        require(tensor && tensor->dtype == dtype && tensor->shape.size() == rank, "a value is not such a tensor");
        contents.push(tensor->content);
        shapes.append(tensor->shape.data(), rank);
      }
    });
    return py::make_tuple(to_python(contents), to_numpy(shapes));
  });
  m.def("pack_tensors", [](const StringArrays& contents, uint32_t dtype, const Array<int64_t>& shapes) {
    const Strings strings = strings_of(contents);
    require(shapes.ndim() == 2 && size_t(shapes.shape(0)) == strings.count, "one shape a tensor is needed");
    const size_t rank = size_t(shapes.shape(1));
    StringBuffer packed;
    without_gil([&] {
      for (size_t i = 0; i < strings.count; ++i) {
        put_tensor(packed.data, {dtype, {shapes.data() + i * rank, shapes.data() + (i + 1) * rank}, strings[i]});
        packed.close();
      }
    });
    return to_python(packed);
  });
}

void bind_sampling(py::module_& m) {
  m.def("permute", [](const Array<int64_t>& values, const Array<int64_t>& sizes, const Array<uint64_t>& seeds) {
    require(sizes.size() == seeds.size() && (sizes.size() == 1 || sizes.size() == values.size()), "lengths differ");
    Buffer<int64_t> images;
    without_gil([&] {
      images.append(values.data(), size_t(values.size()));
      permute(images.data(), images.size(), sizes.data(), seeds.data(), sizes.size() == 1 ? 0 : 1);
    });
    return to_numpy(images);
  });
  m.def("uniform", [](const Array<uint64_t>& seeds, const Array<int64_t>& indexes) {
    require(seeds.size() == indexes.size(), "lengths differ");
    Buffer<double> draws;
    without_gil([&] {
      for (py::ssize_t i = 0; i < seeds.size(); ++i) {
        draws.push(double(draw(seeds.data()[i], uint64_t(indexes.data()[i])) >> 11) * 0x1p-53);
      }
    });
    return to_numpy(draws);
  });
  m.def("hash_strings", [](const StringArrays& values, uint64_t seed) {
    auto hashes = map_strings(values, [seed](Bytes value) { return hash_bytes(value, seed); });
    return to_numpy(hashes);
  });
  m.def("band_keys", [](const Array<uint32_t>& table, const StringArrays& values, size_t n, size_t bands, size_t rows) {
    require(n > 0, "an n-gram has words");
    const Alphabet alphabet = alphabet_of(table);
    const Strings texts = strings_of(values);
    auto keys = without_gil([&] { return band_keys(alphabet, texts, n, bands, rows); });
    return to_numpy(keys);
  });
  py::class_<NgramSet>(m, "NgramSet")
      .def(py::init([](const Array<uint32_t>& table, const StringArrays& values, size_t n) {
        require(n > 0, "an n-gram has words");
        const Alphabet alphabet = alphabet_of(table);
        const Strings texts = strings_of(values);
        return without_gil([&] { return NgramSet(alphabet, texts, n); });
      }))
      .def("sources_in", [](const NgramSet& self, const Array<uint32_t>& table, const StringArrays& values) {
        const Alphabet alphabet = alphabet_of(table);
        const Strings texts = strings_of(values);
        auto found = without_gil([&] { return self.sources_in(alphabet, texts); });
        return to_numpy(found);
      });
  m.def("open_ranking_lists", [](const py::buffer& data, const Array<int64_t>& starts) {
    const Borrowed borrowed(data);
    const Frames frames = frames_of(borrowed, starts);
    Buffer<bool> fits;
    const py::tuple opened = to_python(without_gil([&] { return open_ranking_lists(frames, fits); }));
    return py::make_tuple(opened, to_numpy(fits));
  });
  m.def("digest_strings", [](const StringArrays& values) {
    auto digests = map_strings(values, [](Bytes value) { return digest_bytes(value); });
    return to_numpy_as<uint8_t>(digests);
  });
  m.def("mix", [](const Array<uint64_t>& values) {
    Buffer<uint64_t> mixed;
    without_gil([&] { std::transform(values.data(), values.data() + values.size(), mixed.extend(size_t(values.size())), mix); });
    return to_numpy(mixed);
  });
  m.def("number_keys", [](const Array<double>& numbers) {
    Buffer<int64_t> keys;
    std::transform(numbers.data(), numbers.data() + numbers.size(), keys.extend(size_t(numbers.size())), number_key);
    return to_numpy(keys);
  });
  m.def("bin_keys", &bin_keys);
  m.def("copy_spans", [](const py::buffer& source, const Array<int64_t>& starts, const Array<int64_t>& sizes) {
    require(starts.size() == sizes.size(), "lengths differ");
    const Borrowed borrowed(source);
    const Bytes from = borrowed.bytes();
    Buffer<char> to;
    without_gil([&] {
      to.reserve(size_t(std::accumulate(sizes.data(), sizes.data() + sizes.size(), int64_t{0})));
      for (py::ssize_t i = 0; i < sizes.size(); ++i) {
        const size_t start = size_t(starts.data()[i]), size = size_t(sizes.data()[i]);
        if (!size) continue;
        require(start <= from.size() && size <= from.size() - start, "a span lies outside its buffer");
        to.append(from.data() + start, size);
      }
    });
    return to_numpy_as<uint8_t>(to);
  });
  m.def("running_totals", [](const Array<int32_t>& codes, const std::optional<Array<int64_t>>& amounts, size_t distinct) {
    require(!amounts || amounts->size() == codes.size(), "lengths differ");
    Buffer<int64_t> before, totals;
    without_gil([&] {
      std::fill_n(totals.extend(distinct), distinct, 0);
      const size_t count = size_t(codes.size());
      int64_t* to = before.extend(count);
      for (size_t i = 0; i < count; ++i) {
        const size_t code = size_t(codes.data()[i]);
        require(code < distinct, "a code is out of range");
        to[i] = totals[code];
        totals[code] += amounts ? amounts->data()[i] : 1;
      }
    });
    return py::make_tuple(to_numpy(before), to_numpy(totals));
  });
  m.def("deal_groups", [](const Array<int64_t>& offsets, const Array<int64_t>& strata, const Array<int64_t>& counts,
                          const std::vector<double>& shares, uint64_t seed) {
    require(offsets.size() > 0 && strata.size() == counts.size() && !shares.empty(), "lengths differ");
    const Groups groups{offsets.data(), strata.data(), counts.data(), size_t(offsets.size()) - 1};
    require_offsets(offsets, groups.size, size_t(strata.size()));
    require(std::all_of(groups.strata, groups.strata + strata.size(), [](int64_t s) { return s >= 0; }), "bad stratum");
    auto splits = without_gil([&] { return deal_groups(groups, shares, seed); });
    return to_numpy(splits);
  });
  struct OwnedIndex {
    StringArrays keys;
    KeyIndex index;
  };
  py::class_<OwnedIndex>(m, "KeyIndex")
      .def(py::init([](const StringArrays& keys) {
        const Strings strings = strings_of(keys);
        return new OwnedIndex{keys, without_gil([&] { return KeyIndex(strings); })};
      }))
      .def("find", [](const OwnedIndex& owned, const StringArrays& wanted) {
        auto rows = without_gil([&] { return owned.index.find(strings_of(wanted)); });
        return to_numpy(rows);
      });
}

void bind_moving(py::module_& m) {
  PYBIND11_NUMPY_DTYPE(Placement, position, offset, size, crc, source, row);
  m.attr("PLACEMENT") = py::dtype::of<Placement>();
  py::class_<MappedFile>(m, "MappedFile", py::buffer_protocol())
      .def(py::init<const std::string&, size_t, size_t, bool>(), "path"_a, "offset"_a, "size"_a, "read_ahead"_a,
           py::call_guard<py::gil_scoped_release>())
      .def_buffer([](const MappedFile& file) {
        return py::buffer_info(reinterpret_cast<const uint8_t*>(file.bytes().data()), py::ssize_t(file.bytes().size()));
      });
  struct Sources {
    std::deque<Borrowed> borrowed;
    std::vector<Bytes> bytes;
  };
  py::class_<Sources, std::shared_ptr<Sources>>(m, "Sources")
      .def(py::init([](const std::vector<py::buffer>& buffers) {
        auto sources = std::make_shared<Sources>();
        for (const py::buffer& buffer : buffers) sources->bytes.push_back(sources->borrowed.emplace_back(buffer).bytes());
        return sources;
      }))
      .def("gather", [](const Sources& sources, const Array<Placement>& placements, const py::buffer& to) {
        const Borrowed target(to, true);
        return without_gil([&] {
          const size_t count = size_t(placements.size());
          size_t needed = 0;
          for (size_t i = 0; i < count; ++i) needed += placements.data()[i].size;
          require(needed <= target.bytes().size(), "the target is too small");
          return gather(sources.bytes, placements.data(), count, target.data());
        });
      });
  m.def("keep_freed_memory", keep_freed_memory);
  m.def("exchange_paths", exchange_paths, py::call_guard<py::gil_scoped_release>());
}

py::tuple to_python(BlockSurvey survey) {
  py::list faults, tallies;
  for (const Fault& fault : survey.faults) faults.append(py::make_tuple(fault.line, py::bytes(fault.cause)));
  for (size_t i = 0; i < survey.columns.size(); ++i) {
    const auto& [path, own] = survey.columns[i];
    for (const Tally& each : own) {
      tallies.append(py::make_tuple(i, py::bytes(path), each.traits, each.count, each.line, py::bytes(each.example)));
    }
  }
  return py::make_tuple(survey.lines, to_numpy(survey.row_lines), faults, survey.blank_rows, survey.is_tidy, tallies,
                        to_numpy_as<uint8_t>(survey.tidied));
}

using DialectFields = std::tuple<char, bool, bool, bool, size_t, size_t, std::string>;

Dialect dialect_of(const DialectFields& fields) {
  return std::apply([](auto... each) { return Dialect{each...}; }, fields);
}

Bytes block_of(const Borrowed& data) {
  require(data.bytes().size() < INT32_MAX, "a block is too large");
  return data.bytes();
}

void bind_text(py::module_& m) {
  m.def("whole_csv_rows", [](const py::buffer& buffer, const DialectFields& dialect) {
    const Borrowed data(buffer);
    return without_gil([&] { return whole_csv_rows(data.bytes(), dialect_of(dialect)); });
  });
  m.def("survey_csv", [](const py::buffer& buffer, const DialectFields& dialect, const std::vector<int>& numbers) {
    const Borrowed data(buffer);
    std::vector<Spelling> spellings;
    for (const int number : numbers) spellings.push_back(Spelling(number));
    return to_python(without_gil([&] { return survey_csv(block_of(data), dialect_of(dialect), spellings); }));
  });
  m.def("survey_json", [](const py::buffer& buffer, size_t depth, size_t fields,
                          const std::optional<std::map<std::string, int>>& numbers) {
    const Borrowed data(buffer);
    std::map<std::string, Spelling> spellings;
    if (numbers) {
      for (const auto& [path, number] : *numbers) spellings[path] = Spelling(number);
    }
    return to_python(
        without_gil([&] { return survey_json(block_of(data), {depth, fields}, numbers ? &spellings : nullptr); }));
  });
  m.def("edit_json", [](const py::buffer& buffer, size_t depth, size_t fields,
                        const std::map<std::string, std::string>& keys, bool compacts) {
    const Borrowed data(buffer);
    Buffer<char> edited = without_gil([&] { return edit_json(block_of(data), {depth, fields}, keys, compacts); });
    return py::bytes(edited.data(), edited.size());
  });
  m.def("cut_json", [](const py::buffer& buffer, size_t depth, size_t fields, const std::vector<std::string>& dropped,
                       const std::vector<std::string>& texts) {
    const Borrowed data(buffer);
    CutLines cut = without_gil([&] { return cut_json(block_of(data), {depth, fields}, dropped, texts); });
    py::list columns;
    for (TextColumn& column : cut.texts) columns.append(py::make_tuple(to_python(column.strings), to_numpy(column.known)));
    return py::make_tuple(to_numpy_as<uint8_t>(cut.rest), columns);
  });
  m.def("json_leaves", [](const StringArrays& texts, size_t depth) {
    const Strings strings = strings_of(texts);
    JsonLeaves found = without_gil([&] { return json_leaves(strings, depth); });
    return py::make_tuple(to_numpy(found.owners), to_python(found.paths), to_python(found.places), to_numpy(found.kinds),
                          to_python(found.values));
  });
  m.def("are_json", [](const StringArrays& texts, size_t depth) {
    const Strings strings = strings_of(texts);
    return without_gil([&] { return are_json(strings, depth); });
  });
  m.def("items_as_lines", [](const py::buffer& buffer) {
    const Borrowed data(buffer, true);
    return without_gil([&] { return items_as_lines(data.data(), data.bytes().size()); });
  });
  m.def("objects_as_lines", [](const py::buffer& buffer) {
    const Borrowed data(buffer, true);
    return without_gil([&] { return objects_as_lines(data.data(), data.bytes().size()); });
  });
  m.def("start_of_value", [](const py::buffer& buffer, const std::string& key) {
    const Borrowed data(buffer);
    return without_gil([&] { return start_of_value(data.bytes(), key); });
  });
  m.def("json_strings", [](const StringArrays& arrays) {
    const Strings strings = strings_of(arrays);
    StringBuffer quoted;
    without_gil([&] {
      for (size_t i = 0; i < strings.count; ++i) put_json_string(quoted.data, strings[i]), quoted.close();
    });
    return to_python(quoted);
  });
}

}  // namespace

PYBIND11_MODULE(_native, m) {
  py::register_local_exception<std::length_error>(m, "LimitError");
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const std::system_error& error) {
      errno = error.code().value();
      PyErr_SetFromErrno(PyExc_OSError);
    }
  });
  bind_framing(m);
  bind_records(m);
  bind_contents(m);
  bind_sampling(m);
  bind_moving(m);
  bind_text(m);
}
