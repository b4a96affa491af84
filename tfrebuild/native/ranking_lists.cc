#include "ranking_lists.h"

#include <map>

#include "example.h"

namespace tfrebuild {
namespace {

constexpr uint32_t kExamples = tag_of(1), kContext = tag_of(2);

struct FeatureList {
  Buffer<char> steps;
  size_t count = 0;

  // An example that lacks the feature gets a step without a kind, so that the lists stay parallel.
  void pad_to(size_t wanted) {
    for (; count < wanted; ++count) put_feature(steps, 1, Values{});
  }
};

bool convert(Bytes payload, Parser& parser, Buffer<char>& to) {
  Buffer<char> context, entries;
  std::map<std::string, FeatureList> lists;
  size_t examples = 0;
  for (Cursor cursor(payload); !cursor.done();) {
    uint32_t tag;
    Bytes message;
    if (!cursor.tag(tag) || (tag != kExamples && tag != kContext) || !cursor.delimited(message)) return false;
    if (parser.parse(message) != Verdict::kExample || parser.has_lists_field()) return false;
    if (!parser.unknown_top_level().empty()) return false;
    for (const Entry& entry : parser.features) {
      if (tag == kContext) {
        put_field(context, 1, entry.raw);
        continue;
      }
      FeatureList& list = lists[std::string(entry.name)];
      list.pad_to(examples);
      put_feature(list.steps, 1, entry.values);
      ++list.count;
    }
    examples += tag == kExamples;
  }
  for (auto& [name, list] : lists) {
    list.pad_to(examples);
    put_list_entry(entries, name, view(list.steps));
  }
  put_field(to, 1, view(context));
  put_field(to, 2, view(entries));
  return true;
}

}  // namespace

FrameBuffer open_ranking_lists(const Frames& frames, Buffer<bool>& fits) {
  Parser parser;
  FrameBuffer out;
  for (size_t row = 0; row < frames.count; ++row) {
    out.open();
    fits.push(convert(frames.payload(row), parser, out.data));
    out.close();
  }
  return out;
}

}  // namespace tfrebuild
