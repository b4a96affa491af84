#include "csv.h"

#include "content.h"
#include "marks.h"

namespace tfrebuild {
namespace {

struct Cell {
  Bytes text;  // a quoted one still has its quotes doubled
  bool is_quoted;
  Bytes tail;  // after the closing quote
};

bool is_line_end(char c) { return c == '\n' || c == '\r'; }

int32_t line_ends(Bytes text) {
  int32_t count = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    count += text[i] == '\n' || (text[i] == '\r' && (i + 1 == text.size() || text[i + 1] != '\n'));
  }
  return count;
}

// Splits rows into cells. A row whose quotes make no sense is taken to end with its first line, so that a stray quote
// costs that line alone.
class Rows {
 public:
  Rows(Bytes data, const Dialect& dialect) : dialect_(dialect), at_(data.data()), end_(at_ + data.size()) {}

  std::vector<Cell> cells;  // up to one more than the width, which is filled if any later one is
  size_t count = 0;         // of all cells
  Bytes row;
  const char* fault = nullptr;
  bool has_quotes = false;
  bool met_end = false;  // so more data could change the row

  bool next() {
    if (at_ == end_) return false;
    const char* start = at_;
    cells.clear();
    count = 0, fault = nullptr, has_quotes = false;
    if (!dialect_.trims) take_plain_cells();
    for (;; ++at_) {
      const Cell cell = next_cell();
      if (++count <= dialect_.width + 1) {
        cells.push_back(cell);
      } else if (!trimmed(cell.text).empty()) {
        cells.back() = cell;
      }
      if (fault || at_ == end_ || *at_ != dialect_.delimiter) break;
    }
    met_end = at_ == end_;
    if (fault) at_ = std::find_if(start, end_, is_line_end);
    if (at_ < end_ && *at_++ == '\r') {
      met_end |= at_ == end_;
      at_ += at_ < end_ && *at_ == '\n';
    }
    row = Bytes(start, size_t(at_ - start));
    return true;
  }

 private:
  // Up to the cell that has a quote or ends the row. Finding sixteen bytes' delimiters at once, no cell waits for the last.
  void take_plain_cells() {
    const uint8_t delimiter = uint8_t(dialect_.delimiter);
    const char* first = at_;
    for (const char* at = at_; end_ - at >= 16; at += 16) {
      const uint32_t others = marks_of_sixteen(at, [](auto c) { return (c == '"') | (c == '\n') | (c == '\r'); });
      uint32_t ends = marks_of_sixteen(at, [delimiter](auto c) { return c == delimiter; }) & ((others & -others) - 1);
      for (; ends && cells.size() < dialect_.width; ends &= ends - 1) {
        const char* stop = at + __builtin_ctz(ends);
        cells.emplace_back().text = Bytes(first, size_t(stop - first));
        first = stop + 1;
      }
      if (others || ends) break;
    }
    at_ = first;
    count = cells.size();
  }

  Bytes until_stop() {
    const char* first = at_;
    const uint8_t delimiter = uint8_t(dialect_.delimiter);
    at_ = find_marked(first, end_, [delimiter](auto c) { return (c == delimiter) | (c == '\n') | (c == '\r'); });
    return {first, size_t(at_ - first)};
  }

  Cell next_cell() {
    while (dialect_.trims && at_ < end_ && *at_ == ' ' && dialect_.delimiter != ' ') ++at_;
    if (!dialect_.quoted || at_ == end_ || *at_ != '"') {
      return {dialect_.trims ? trimmed(until_stop()) : until_stop(), false, {}};
    }
    has_quotes = true;
    const char* first = ++at_;
    for (;; at_ += 2) {
      const void* quote = std::memchr(at_, '"', size_t(end_ - at_));
      at_ = quote ? static_cast<const char*>(quote) : end_;
      if (!quote) return fault = "a quote is never closed", Cell{};
      if (at_ + 1 == end_ || at_[1] != '"') break;
    }
    const Bytes text(first, size_t(at_++ - first));
    Bytes tail = until_stop();
    if (dialect_.trims && trimmed(tail).empty()) tail = {};
    if (!tail.empty() && !dialect_.lenient) fault = "text follows a closing quote";
    return {dialect_.lenient && tail.empty() ? trimmed(text) : text, true, tail};
  }

  const Dialect& dialect_;
  const char *at_, *end_;
};

void put_doubling_quotes(Buffer<char>& to, Bytes text) {
  for (size_t quote; (quote = text.find('"')) != Bytes::npos; text.remove_prefix(quote + 1)) {
    append(to, text.substr(0, quote + 1));
    to.push('"');
  }
  append(to, text);
}

void put_row(Buffer<char>& to, const std::vector<Cell>& cells, char delimiter, const std::vector<Spelling>& spellings) {
  for (size_t i = 0; i < spellings.size(); ++i) {
    const Cell cell = i < cells.size() ? cells[i] : Cell{};
    to.push('"');
    if (spellings[i] == Spelling::kWhole || spellings[i] == Spelling::kReal) {
      put_number(to, cell.text, spellings[i]);
    } else {
      cell.is_quoted ? append(to, cell.text) : put_doubling_quotes(to, cell.text);
      put_doubling_quotes(to, cell.tail);
    }
    to.push('"');
    to.push(i + 1 == spellings.size() ? '\n' : delimiter);
  }
}

bool is_blank(const Cell& cell) { return !cell.is_quoted && trimmed(cell.text).empty(); }

// Whether each line of a row that has several would be a whole row by itself, if quotes meant nothing. Prose has commas
// too, so with those each line must also start with a number.
bool is_like_rows(Bytes row, const Dialect& dialect) {
  size_t lines = 0;
  for (; !row.empty(); ++lines) {
    const Bytes line = row.substr(0, row.find_first_of("\r\n"));
    row.remove_prefix(std::min(row.size(), row.find_first_not_of("\r\n", line.size())));
    if (size_t(std::count(line.begin(), line.end(), dialect.delimiter)) + 1 != dialect.width) return false;
    if (dialect.delimiter == ',' && !(traits_of(line.substr(0, line.find(','))) & kInteger)) return false;
  }
  return lines > 1 && dialect.width > 1;
}

// An unfinished download, or a crash, leaves a stretch of zero bytes.
bool has_hole(Bytes text) {
  static constexpr char kHole[256] = {};
  return text.find(Bytes(kHole, sizeof kHole)) != Bytes::npos;
}

// Without a byte order mark and its line end.
Bytes bare(Bytes row) {
  if (row.substr(0, 3) == "\xef\xbb\xbf") row.remove_prefix(3);
  while (!row.empty() && is_line_end(row.back())) row.remove_suffix(1);
  return row;
}

// The header's own characters, whatever their order and their case.
bool is_like_header(Bytes row, Bytes header) {
  if (row.size() != header.size()) return false;
  int32_t surplus[256] = {};
  for (size_t i = 0; i < row.size(); ++i) ++surplus[uint8_t(row[i] | 0x20)], --surplus[uint8_t(header[i] | 0x20)];
  return std::all_of(row.begin(), row.end(), [&](char c) { return !surplus[uint8_t(c | 0x20)]; });
}

std::string fault_of(const Rows& rows, const Dialect& dialect, bool is_text) {
  if (rows.fault) return rows.fault;
  if (!is_text && !is_utf8(rows.row)) return "this row is not UTF-8 text";
  if (!is_text && has_hole(rows.row)) return "this row runs into zero bytes";
  const bool is_long = rows.count > dialect.width && !trimmed(rows.cells.back().text).empty();
  if (!is_long && (dialect.lenient || rows.count >= dialect.least)) return "";
  return std::string("this row has ") + (is_long ? "more" : "fewer") + " cells than there are columns: " +
         std::to_string(rows.count) + " instead of " + std::to_string(dialect.width);
}

}  // namespace

size_t whole_csv_rows(Bytes data, const Dialect& dialect) {
  if (!dialect.quoted || data.find('"') == Bytes::npos) {
    if (!data.empty() && data.back() == '\r') data.remove_suffix(1);
    return data.find_last_of("\r\n") + 1;
  }
  size_t used = 0;
  for (Rows rows(data, dialect); rows.next() && !rows.met_end;) used += rows.row.size();
  return used;
}

BlockSurvey survey_csv(Bytes data, const Dialect& dialect, const std::vector<Spelling>& spellings) {
  BlockSurvey survey;
  survey.columns.resize(spellings.empty() ? dialect.width : 0);
  // Arrow would drop a byte order mark at the start of a block, and it trims nothing.
  survey.is_tidy = !dialect.trims && dialect.quoted && data.substr(0, 3) != "\xef\xbb\xbf";
  const bool is_text = is_utf8(data) && !has_hole(data);
  for (Rows rows(data, dialect); rows.next();) {
    const int32_t line = survey.lines;
    survey.lines += rows.has_quotes ? line_ends(rows.row) + !is_line_end(rows.row.back()) : 1;
    const auto is_empty = [&](const Cell& cell) { return dialect.lenient ? cell.text.empty() : is_blank(cell); };
    const Bytes text = bare(rows.row);
    if (!text.empty() && text == dialect.header) {
      ++survey.blank_rows;
    } else if (!rows.fault && std::all_of(rows.cells.begin(), rows.cells.end(), is_empty)) {
      survey.blank_rows += rows.count > 1 || dialect.width == 1;
    } else if (std::string fault = fault_of(rows, dialect, is_text); !fault.empty()) {
      survey.faults.push_back({line, std::move(fault)});
    } else {
      survey.row_lines.push(line);
      survey.is_tidy &= rows.count == dialect.width;
      if (!spellings.empty()) put_row(survey.tidied, rows.cells, dialect.delimiter, spellings);
      const bool takes_in_rows = survey.lines > line + 1 && is_like_rows(rows.row, dialect);
      const bool heads_rows = is_like_header(text, dialect.header);
      for (size_t i = 0; i < std::min(rows.count, survey.columns.size()); ++i) {
        const Cell& cell = rows.cells[i];
        uint32_t traits = cell.tail.empty() ? traits_within(cell.text, data) : uint32_t(kWord);
        if (takes_in_rows && line_ends(cell.text)) traits |= kLikeRows;
        if (traits && heads_rows) traits |= kLikeHeader;
        if (traits) tally(survey.columns[i].second, traits, line, cell.text);
      }
    }
  }
  survey.is_tidy &= size_t(survey.lines) == survey.row_lines.size();
  return survey;
}

}  // namespace tfrebuild
