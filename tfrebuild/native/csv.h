// Finds the rows of a CSV file, and what is wrong with each. Arrow's reader stops at the first fault, knows no line
// numbers, and cannot say why a column is no number, so it is given only rows that passed here.
#pragma once

#include "cells.h"

namespace tfrebuild {

struct Dialect {
  char delimiter;
  bool quoted;   // a quote can open a cell
  bool trims;    // spaces around a cell are no part of it
  bool lenient;  // a row may be short, and text may follow a closing quote
  size_t width;
  size_t least;  // cells that a row must have
  std::string header;  // without its line end; where files were joined, it is there again, and is no row
};

// How many bytes at the start are whole rows, if more may follow.
size_t whole_csv_rows(Bytes data, const Dialect& dialect);

// Without `spellings` it tallies the cells. With one for each column, it writes the sound rows to `tidied` instead.
BlockSurvey survey_csv(Bytes data, const Dialect& dialect, const std::vector<Spelling>& spellings);

}  // namespace tfrebuild
