#include "json.h"

#include <deque>
#include <stdexcept>
#include <unordered_map>

#include "content.h"
#include "marks.h"

namespace tfrebuild {
namespace {

bool is_space(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }
bool is_digit(char c) { return unsigned(c - '0') < 10; }
unsigned hex_value(char c) { return unsigned(is_digit(c) ? c - '0' : (c | 32) - 'a' + 10); }

// The first quote, backslash or control character.
const char* find_special(const char* at, const char* end) {
  return find_marked(at, end, [](auto c) { return (c == '"') | (c == '\\') | (c < 32); });
}

// Of a sound string, without its quotes. A pair of surrogates becomes one character.
void put_unescaped(Buffer<char>& to, Bytes text) {
  const auto take_unit = [&text] {
    unsigned unit = 0;
    for (const char digit : text.substr(2, 4)) unit = unit * 16 + hex_value(digit);
    text.remove_prefix(6);
    return unit;
  };
  for (size_t plain; (plain = text.find('\\')) != Bytes::npos;) {
    to.append(text.data(), plain);
    text.remove_prefix(plain);
    if (text[1] != 'u') {
      to.push("\"\\/\b\f\n\r\t"[Bytes("\"\\/bfnrt").find(text[1])]);
      text.remove_prefix(2);
      continue;
    }
    unsigned code = take_unit();
    if (code >> 10 == 0x36) code = 0x10000 + ((code & 0x3ff) << 10) + (take_unit() & 0x3ff);
    const int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    to.push(char(following ? (0xff80 >> following) | code >> 6 * following : code));
    for (int left = following; left-- > 0;) to.push(char(0x80 | (code >> 6 * left & 0x3f)));
  }
  append(to, text);
}

std::string unescaped(Bytes text) {
  Buffer<char> plain;
  put_unescaped(plain, text);
  return std::string(view(plain));
}

struct Field {
  std::string path;
  Spelling spelling = Spelling::kAsItIs;
  std::unordered_map<Bytes, Field*> children;
  Field* items = nullptr;
  size_t last_object = 0;  // that had this key
  std::unordered_map<std::string, Field*> by_meaning;  // the first of the children with each key, however it is spelt
  Field* first_spelling = nullptr;
  std::vector<Tally> tallies;
};

struct Value {
  Field* field;
  uint32_t traits;
  Bytes text;
  Bytes key;  // with its quotes; empty for an item
};

class LineParser {
 public:
  LineParser(JsonLimits limits, const std::map<std::string, Spelling>* spellings)
      : fields(1), limits_(limits), spellings_(spellings) {}

  std::deque<Field> fields;
  std::vector<Value> values;  // of the last line, each before those inside it
  std::string fault;

  bool parse(Bytes line) {
    at_ = line.data(), end_ = at_ + line.size();
    values.clear();
    if (peek() != '{') return fail("this is no JSON object");
    return value(fields[0], 0) && (peek(), at_ == end_ || fail("more follows the JSON object"));
  }

  // Like `parse`, for a value of any kind.
  bool parse_value(Bytes text) {
    at_ = text.data(), end_ = at_ + text.size();
    values.clear();
    return is_utf8(text) && value(fields[0], 0) && (peek(), at_ == end_);
  }

 private:
  bool fail(std::string cause) { return fault = std::move(cause), false; }

  bool unexpected(const char* wanted) {
    return fail(at_ == end_ ? "the line ends inside its JSON object" : std::string("this is not JSON: ") + wanted);
  }

  char peek() {
    while (at_ < end_ && is_space(*at_)) ++at_;
    return at_ < end_ ? *at_ : 0;
  }

  bool take(char c) { return peek() == c && ++at_; }

  bool take(Bytes word) { return Bytes(at_, size_t(end_ - at_)).substr(0, word.size()) == word && (at_ += word.size()); }

  Field* new_field(std::string path) {
    if (fields.size() > limits_.fields) throw std::length_error("too many fields");
    Field& field = fields.emplace_back();
    field.path = std::move(path);
    if (spellings_ && spellings_->count(field.path)) field.spelling = spellings_->at(field.path);
    return &field;
  }

  bool code_unit(unsigned& unit) {
    unit = 0;
    for (int i = 0; i < 4; ++i, ++at_) {
      if (at_ == end_ || !(is_digit(*at_) || unsigned((*at_ | 32) - 'a') < 6)) return unexpected("a bad \\u escape");
      unit = unit * 16 + hex_value(*at_);
    }
    return true;
  }

  // After the opening quote.
  bool string() {
    while ((at_ = find_special(at_, end_)) < end_ && *at_ == '\\' && ++at_ < end_) {
      unsigned unit;
      if (*at_ != 'u') {
        if (Bytes("\"\\/bfnrt").find(*at_) == Bytes::npos) return unexpected("a bad escape");
        ++at_;
      } else if (++at_, !code_unit(unit)) {
        return false;
      } else if (unit >> 11 == 0x1b && !(unit < 0xdc00 && take("\\u") && code_unit(unit) && unit >> 10 == 0x37)) {
        return fail("a string holds half of a surrogate pair, which UTF-8 cannot store");
      }
    }
    return (at_ < end_ && *at_ == '"' && ++at_) || unexpected("a control character is inside a string");
  }

  bool number() {
    const auto digits = [&](ptrdiff_t most = PTRDIFF_MAX) {
      const char* first = at_;
      while (at_ < end_ && is_digit(*at_)) ++at_;
      return at_ > first && at_ - first <= most;
    };
    take("-");
    if (take("Infinity")) return true;
    if (!(take("0") || digits()) || (take(".") && !digits())) return false;
    return !(take("e") || take("E")) || (void(take("-") || take("+")), digits(3));
  }

  bool object(Field& field, size_t depth) {
    const size_t serial = ++objects_;
    if (take('}')) return true;
    do {
      if (!take('"')) return unexpected("a key in double quotes is expected");
      const char* first = at_;
      if (!string()) return false;
      const Bytes key(first, size_t(at_ - 1 - first));
      Field*& child = field.children[key];
      if (!child) {
        child = new_field((field.path + kKeyMark).append(key));
        child->first_spelling = field.by_meaning.emplace(unescaped(key), child).first->second;
      }
      if (std::exchange(child->first_spelling->last_object, serial) == serial) {
        return fail("the key \"" + std::string(key.substr(0, 60)) + "\" is listed twice");
      }
      if (!take(':')) return unexpected("a colon is expected");
      if (!value(*child, depth, {first - 1, key.size() + 2})) return false;
    } while (take(','));
    return take('}') || unexpected("a comma or } is expected");
  }

  bool array(Field& field, size_t depth) {
    if (take(']')) return true;
    if (!field.items) field.items = new_field(field.path + kItemMark);
    do {
      if (!value(*field.items, depth)) return false;
    } while (take(','));
    return take(']') || unexpected("a comma or ] is expected");
  }

  bool value(Field& field, size_t depth, Bytes key = {}) {
    const char opening = peek(), *first = at_;
    const size_t slot = values.size();
    uint32_t traits = 0;
    values.emplace_back();
    if (opening == '{' || opening == '[') {
      if (depth == limits_.depth) return fail("its nesting passes the limit of " + std::to_string(depth) + " levels");
      ++at_, traits = opening == '{' ? kObject : kArray;
      if (!(opening == '{' ? object(field, depth + 1) : array(field, depth + 1))) return false;
    } else if (opening == '"') {
      ++at_, traits = kWord;
      if (!string()) return false;
    } else if (is_digit(opening) || opening == '-' || opening == 'I') {
      if (!number()) return unexpected("a bad number");
      traits = traits_of({first, size_t(at_ - first)}) & ~(kCode | kGrouped);
    } else if (take("true") || take("false")) {
      traits = kTruth;
    } else if (take("NaN")) {
      traits = kMissing;
    } else if (!take("null")) {
      return unexpected("a value is expected");
    }
    values[slot] = {&field, traits, {first, size_t(at_ - first)}, key};
    return true;
  }

  const JsonLimits limits_;
  const std::map<std::string, Spelling>* spellings_;
  const char *at_ = nullptr, *end_ = nullptr;
  size_t objects_ = 0;
};

void put_line(Buffer<char>& to, Bytes line, const std::vector<Value>& values) {
  const char* done = line.data();
  for (const auto& [field, traits, text, key] : values) {
    const bool is_json = field->spelling == Spelling::kJson;
    if (field->spelling == Spelling::kAsItIs || !traits || (traits == kWord && !is_json) || text.data() < done) continue;
    to.append(done, size_t(text.data() - done));
    if ((is_json || field->spelling == Spelling::kText) && traits != kMissing) {
      put_json_string(to, text);
    } else if (!put_number(to, text, field->spelling)) {
      append(to, "null");
    }
    done = text.data() + text.size();
  }
  to.append(done, size_t(line.data() + line.size() - done));
  to.push('\n');
}

void put_edited(Buffer<char>& to, const std::vector<Value>& values, const std::map<std::string, std::string>& keys) {
  const Bytes object = values[0].text;
  const char* done = object.data();
  for (const auto& [field, traits, text, key] : values) {
    if (key.empty() || key.data() < done) continue;
    const auto edit = keys.find(field->path);
    if (edit == keys.end()) continue;
    to.append(done, size_t(key.data() - done));
    if (!edit->second.empty()) {
      append(to, edit->second);
      done = key.data() + key.size();
      continue;
    }
    // A dropped field takes the comma after it along, or if it is the last, the one before it.
    const auto after_spaces = [](const char* at) {
      while (is_space(*at)) ++at;
      return at;
    };
    done = after_spaces(text.data() + text.size());
    if (*done == ',') {
      done = after_spaces(done + 1);
      continue;
    }
    while (is_space(to[to.size() - 1])) to.truncate(to.size() - 1);
    if (to[to.size() - 1] == ',') to.truncate(to.size() - 1);
  }
  to.append(done, size_t(object.data() + object.size() - done));
}

// From `first` on, which is outside of a string.
void remove_spaces(Buffer<char>& text, size_t first) {
  size_t kept = first;
  bool in_string = false;
  for (size_t i = first; i < text.size(); ++i) {
    const char c = text[i];
    if (in_string || !is_space(c)) text[kept++] = c;
    if (c == '\\') text[kept++] = text[++i];
    in_string ^= c == '"';
  }
  text.truncate(kept);
}

class LeafFinder {
 public:
  JsonLeaves leaves;

  void add(int64_t owner, const std::vector<Value>& values) {
    owner_ = owner;
    walk(values, 0);
  }

  void add_leaf(int64_t owner, JsonLeaves::Kind kind, Bytes value) {
    leaves.owners.push(owner);
    leaves.paths.push(path_);
    leaves.places.push({reinterpret_cast<const char*>(place_.data()), place_.size() * sizeof(uint32_t)});
    leaves.kinds.push(kind);
    leaves.values.push(value);
  }

 private:
  // Of the value at this index, and those inside it.
  static size_t end_of(const std::vector<Value>& values, size_t at) {
    const char* end = values[at].text.data() + values[at].text.size();
    while (++at < values.size() && values[at].text.data() < end) {}
    return at;
  }

  void walk(const std::vector<Value>& values, size_t at) {
    const uint32_t traits = values[at].traits;
    const Bytes text = values[at].text;
    if (traits == kObject) return walk_object(values, at);
    if (traits == kArray) return walk_array(values, at);
    if (traits == kWord) return add_leaf(owner_, JsonLeaves::kText, unescaped(text.substr(1, text.size() - 2)));
    if (traits == kTruth) return add_leaf(owner_, JsonLeaves::kInt64, text == "true" ? "1" : "0");
    if (!traits) return;
    if (!(traits & kInteger)) return add_leaf(owner_, JsonLeaves::kFloat64, text);
    if (!(traits & kHuge)) return add_leaf(owner_, JsonLeaves::kInt64, text);
    add_leaf(owner_, JsonLeaves::kText, '\0' + std::string(text));
  }

  void walk_object(const std::vector<Value>& values, size_t at) {
    const size_t outer = path_.size();
    for (size_t child = at + 1, end = end_of(values, at); child < end; child = end_of(values, child)) {
      const Bytes key = values[child].key;
      path_ += '/' + unescaped(key.substr(1, key.size() - 2));
      walk(values, child);
      path_.resize(outer);
    }
  }

  void walk_array(const std::vector<Value>& values, size_t at) {
    std::vector<size_t> items;
    for (size_t item = at + 1, end = end_of(values, at); item < end; item = end_of(values, item)) items.push_back(item);
    for (size_t index = 0; index < items.size(); ++index) {
      place_.insert(place_.end(), {uint32_t(index), uint32_t(items.size())});
      walk(values, items[index]);
      place_.resize(place_.size() - 2);
    }
  }

  int64_t owner_ = 0;
  std::string path_;
  std::vector<uint32_t> place_;
};

}  // namespace

JsonLeaves json_leaves(const Strings& texts, size_t depth) {
  LineParser parser({depth, SIZE_MAX}, nullptr);
  LeafFinder finder;
  for (size_t i = 0; i < texts.count; ++i) {
    if (parser.parse_value(texts[i])) {
      finder.add(int64_t(i), parser.values);
    } else {
      finder.add_leaf(int64_t(i), JsonLeaves::kText, texts[i]);
    }
  }
  return std::move(finder.leaves);
}

bool are_json(const Strings& texts, size_t depth) {
  LineParser parser({depth, SIZE_MAX}, nullptr);
  for (size_t i = 0; i < texts.count; ++i) {
    if (!parser.parse_value(texts[i])) return false;
  }
  return true;
}

Buffer<char> edit_json(Bytes data, JsonLimits limits, const std::map<std::string, std::string>& keys, bool compacts) {
  Buffer<char> edited;
  LineParser parser(limits, nullptr);
  while (!data.empty()) {
    const Bytes line = data.substr(0, data.find('\n'));
    data.remove_prefix(std::min(data.size(), line.size() + 1));
    if (!is_utf8(line) || !parser.parse(line)) continue;
    const size_t first = edited.size();
    put_edited(edited, parser.values, keys);
    if (compacts) remove_spaces(edited, first);
    edited.push('\n');
  }
  return edited;
}

CutLines cut_json(Bytes data, JsonLimits limits, const std::vector<std::string>& dropped,
                  const std::vector<std::string>& texts) {
  CutLines cut{{}, std::vector<TextColumn>(texts.size())};
  std::map<std::string, std::string> keys;
  std::map<std::string, TextColumn*> columns;
  for (const std::string& path : dropped) keys[path] = "";
  for (size_t i = 0; i < texts.size(); ++i) {
    keys[texts[i]] = "";
    columns[texts[i]] = &cut.texts[i];
  }
  LineParser parser(limits, nullptr);
  while (!data.empty()) {
    const Bytes line = data.substr(0, data.find('\n'));
    data.remove_prefix(std::min(data.size(), line.size() + 1));
    if (!is_utf8(line) || !parser.parse(line)) continue;
    for (TextColumn& column : cut.texts) column.known.push(false);
    for (const auto& [field, traits, text, key] : parser.values) {
      const auto found = traits == kWord ? columns.find(field->path) : columns.end();
      if (found == columns.end()) continue;
      TextColumn& column = *found->second;
      put_unescaped(column.strings.data, text.substr(1, text.size() - 2));
      column.known[column.known.size() - 1] = true;
    }
    for (TextColumn& column : cut.texts) column.strings.close();
    put_edited(cut.rest, parser.values, keys);
    cut.rest.push('\n');
  }
  return cut;
}

BlockSurvey survey_json(Bytes data, JsonLimits limits, const std::map<std::string, Spelling>* spellings) {
  BlockSurvey survey;
  LineParser parser(limits, spellings);
  while (!data.empty()) {
    const Bytes line = data.substr(0, data.find('\n'));
    const int32_t number = survey.lines++;
    data.remove_prefix(std::min(data.size(), line.size() + 1));
    if (std::all_of(line.begin(), line.end(), is_space)) continue;
    if (!is_utf8(line)) {
      survey.faults.push_back({number, "this line is not UTF-8 text"});
    } else if (!parser.parse(line)) {
      survey.faults.push_back({number, parser.fault});
    } else if (survey.row_lines.push(number); spellings) {
      put_line(survey.tidied, line, parser.values);
    } else {
      for (const auto& [field, traits, text, key] : parser.values) tally(field->tallies, traits, number, text);
    }
  }
  for (Field& field : parser.fields) {
    if (!field.tallies.empty()) survey.columns.emplace_back(std::move(field.path), std::move(field.tallies));
  }
  survey.is_tidy = size_t(survey.lines) == survey.row_lines.size();
  return survey;
}

std::pair<size_t, bool> items_as_lines(char* data, size_t size) {
  size_t used = 0, depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < size; ++i) {
    char& c = data[i];
    if (c == '\n') {
      c = in_string ? '\r' : ' ';  // inside a string it must stay a fault
    } else if (in_string) {
      i += c == '\\';
      in_string = c != '"';
    } else if (depth == 0 && (c == ',' || c == ']')) {
      used = i + 1;
      if (std::exchange(c, '\n') == ']') return {used, true};
    } else {
      in_string = c == '"';
      depth += c == '{' || c == '[';
      depth -= depth && (c == '}' || c == ']');
    }
  }
  return {used, false};
}

size_t objects_as_lines(char* data, size_t size) {
  size_t used = 0, depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < size; ++i) {
    char& c = data[i];
    if (c == '\n' && depth == 0) {
      used = i + 1;
    } else if (c == '\n') {
      c = in_string ? '\r' : ' ';  // inside a string it must stay a fault
    } else if (in_string) {
      i += c == '\\';
      in_string = c != '"';
    } else {
      in_string = c == '"';
      depth += c == '{' || c == '[';
      depth -= depth && (c == '}' || c == ']');
    }
  }
  return used;
}

size_t start_of_value(Bytes data, Bytes key) {
  size_t depth = 0;
  Bytes last_string;
  for (size_t i = 0; i < data.size(); ++i) {
    if (data[i] == '"') {
      const size_t first = i;
      while (++i < data.size() && data[i] != '"') i += data[i] == '\\';
      last_string = data.substr(first, i + 1 - first);
    } else if (data[i] == '{' || data[i] == '[') {
      if (depth++ == 1 && last_string == key) return i;
    } else if ((data[i] == '}' || data[i] == ']') && depth-- <= 1) {
      break;
    }
  }
  return 0;
}

void put_json_string(Buffer<char>& to, Bytes text) {
  to.push('"');
  for (const char *at = text.data(), *end = at + text.size(); at < end;) {
    const char* special = find_special(at, end);
    to.append(at, size_t(special - at));
    if (special == end) break;
    const size_t known = Bytes("\"\\\n\r\t").find(*special);
    if (known == Bytes::npos) {
      append(to, *special < 16 ? "\\u000" : "\\u001");
      to.push("0123456789abcdef"[*special & 15]);
    } else {
      to.push('\\');
      to.push("\"\\nrt"[known]);
    }
    at = special + 1;
  }
  to.push('"');
}

}  // namespace tfrebuild
