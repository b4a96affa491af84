// Holds the parser to protobuf's verdict and values, then runs everything that consumes a parsed record.
#include <google/protobuf/stubs/logging.h>

#include "../tfrebuild/native/encode.h"
#include "../tfrebuild/native/scanner.h"
#include "check.h"
#include "example.pb.h"

using namespace tfrebuild;

namespace {

void require_same(const Values& ours, const judge::Feature& theirs) {
  REQUIRE(int(ours.kind) == int(theirs.kind_case()));
  int at = 0;
  if (ours.kind == Kind::kBytes) {
    REQUIRE(int(ours.count) == theirs.strings().value_size());
    ours.each_bytes([&](Bytes value) { REQUIRE(value == theirs.strings().value(at++)); });
  } else if (ours.kind == Kind::kInt64) {
    REQUIRE(int(ours.count) == theirs.integers().value_size());
    ours.each_int([&](int64_t value) { REQUIRE(value == theirs.integers().value(at++)); });
  } else if (ours.kind == Kind::kFloat) {
    at = theirs.floats().value_size();
    REQUIRE(ours.body == Bytes(reinterpret_cast<const char*>(theirs.floats().value().data()), 4 * size_t(at)));
  }
  REQUIRE(at == int(ours.count));
}

void require_same(const Parser& ours, const judge::Record& theirs) {
  REQUIRE(size_t(ours.features.end() - ours.features.begin()) == theirs.features().by_name().size());
  REQUIRE(size_t(ours.lists.end() - ours.lists.begin()) == theirs.lists().by_name().size());
  for (const Entry& entry : ours.features) require_same(entry.values, theirs.features().by_name().at(std::string(entry.name)));
  for (const Entry& entry : ours.lists) {
    const judge::Steps& steps = theirs.lists().by_name().at(std::string(entry.name));
    REQUIRE(int(entry.steps) == steps.step_size());
    for (size_t i = 0; i < entry.steps; ++i) require_same(ours.step(entry, i), steps.step(int(i)));
  }
}

// A parser predicts a record's layout from the one before, which must not change what it finds.
void require_same_after(Bytes before, Bytes payload) {
  judge::Record theirs;
  const bool parses = theirs.ParseFromArray(payload.data(), int(payload.size()));
  Parser ours;
  ours.parse(before);
  const Verdict verdict = ours.parse(payload);
  REQUIRE(parses == (verdict != Verdict::kMalformed));
  if (verdict == Verdict::kExample) require_same(ours, theirs);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static google::protobuf::LogSilencer silence;
  const Bytes payload(reinterpret_cast<const char*>(data), size);
  judge::Record theirs;
  const bool parses = theirs.ParseFromArray(data, int(size));
  Parser ours;
  const Verdict verdict = ours.parse(payload);
  REQUIRE(parses == (verdict != Verdict::kMalformed));
  if (verdict != Verdict::kExample) return 0;
  require_same(ours, theirs);

  std::string changed(payload);
  if (const uint64_t hash = std::hash<Bytes>()(payload); size) changed[hash % size] ^= char(1 << (hash >> 32) % 8);
  require_same_after(payload, payload);
  require_same_after(payload, changed);
  require_same_after(changed, payload);

  std::vector<ColumnName> columns;
  std::vector<Edit> edits;
  for (const bool sequence : {false, true}) {
    for (const Entry& entry : ours.section(sequence)) {
      columns.push_back({std::string(entry.name), sequence});
      edits.push_back({std::string(entry.name), sequence, std::string(entry.name) + "+", ToFloat::kNo});
    }
  }
  FrameBuffer framed;
  framed.open();
  append(framed.data, payload);
  framed.close();
  const Frames frames{framed.data.data(), framed.starts.data(), 1};
  Scanner(columns, ProfileOptions{true, true}, true).scan(frames, 0);

  const FrameBuffer edited = edit_records(frames, edits, nullptr);
  const Bytes renamed = Frames{edited.data.data(), edited.starts.data(), 1}.payload(0);
  REQUIRE(theirs.ParseFromArray(renamed.data(), int(renamed.size())));
  for (const Entry& entry : ours.features) require_same(entry.values, theirs.features().by_name().at(std::string(entry.name) + "+"));
  return 0;
}
