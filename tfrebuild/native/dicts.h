// Records as Python dicts, on their way to the user's function and back. Numbers are objects only during that call,
// which keeps them in the processor's cache. It is part of bindings.cc, and needs the GIL.
#pragma once

#include <pybind11/numpy.h>

#include <deque>

#include "buffer.h"

namespace tfrebuild {

namespace py = pybind11;

// Each column is a list, or an array of int64 or float64.
inline py::list dicts_of(const py::dict& columns, size_t first, size_t count) {
  py::list made(count);
  for (size_t row = 0; row < count; ++row) made[row] = py::reinterpret_steal<py::object>(PyDict_Copy(columns.ptr()));
  for (const auto [name, column] : columns) {
    if (py::len(column) < first + count) throw std::invalid_argument("a column is too short");
    const auto fill = [&, name = name](auto value_at) {
      for (size_t row = 0; row < count; ++row) {
        if (PyDict_SetItem(PyList_GET_ITEM(made.ptr(), row), name.ptr(), value_at(first + row).ptr())) {
          throw py::error_already_set();
        }
      }
    };
    if (PyList_CheckExact(column.ptr())) {
      fill([list = column.ptr()](size_t row) { return py::handle(PyList_GET_ITEM(list, row)); });
    } else if (py::isinstance<py::array_t<int64_t>>(column)) {
      fill([ints = column.cast<py::array_t<int64_t>>().unchecked<1>()](size_t row) { return py::int_(ints(row)); });
    } else {
      const auto floats = column.cast<py::array_t<double>>();
      fill([at = floats.unchecked<1>()](size_t row) { return py::float_(at(row)); });
    }
  }
  return made;
}

// Gathers dicts by name. A name that a dict lacks gets None.
class DictColumns {
 public:
  // `copy` is called on each value that could still change.
  explicit DictColumns(py::object copy) : copy_(std::move(copy)) {}

  void add(const py::dict& record) {
    size_t expected = 0;
    for (const auto [name, value] : record) {
      if (expected == columns_.size() || !columns_[expected].name.is(name)) expected = number_of(name);
      Column& column = columns_[expected++];
      pad(column);
      push(column, value);
    }
    ++rows_;
  }

  // By name: an array if all values are int64, or all are floats, and otherwise a list.
  py::dict take() {
    py::dict taken;
    for (Column& column : columns_) {
      pad(column);
      if (column.ints.size()) taken[column.name] = py::array_t<int64_t>(py::ssize_t(rows_), column.ints.data());
      else if (column.floats.size()) taken[column.name] = py::array_t<double>(py::ssize_t(rows_), column.floats.data());
      else taken[column.name] = column.objects;
    }
    return taken;
  }

 private:
  // At most one of the three holds anything.
  struct Column {
    py::object name;
    Buffer<int64_t> ints;
    Buffer<double> floats;
    py::list objects;
    size_t rows = 0;
  };

  size_t number_of(py::handle name) {
    if (!numbers_.contains(name)) {
      numbers_[name] = columns_.size();
      columns_.emplace_back().name = py::reinterpret_borrow<py::object>(name);
    }
    return numbers_[name].cast<size_t>();
  }

  void pad(Column& column) {
    while (column.rows < rows_) push(column, py::none());
  }

  void push(Column& column, py::handle value) {
    PyObject* const raw = value.ptr();
    const size_t earlier = column.rows++;
    if (PyFloat_CheckExact(raw) && column.floats.size() == earlier) return column.floats.push(PyFloat_AsDouble(raw));
    if (PyLong_CheckExact(raw) && column.ints.size() == earlier) {
      int overflow;
      const long long number = PyLong_AsLongLongAndOverflow(raw, &overflow);
      if (!overflow) return column.ints.push(number);
    }
    for (size_t i = 0; i < column.ints.size(); ++i) column.objects.append(column.ints[i]);
    for (size_t i = 0; i < column.floats.size(); ++i) column.objects.append(column.floats[i]);
    column.ints.truncate(0), column.floats.truncate(0);
    const bool stays = PyUnicode_CheckExact(raw) || PyBytes_CheckExact(raw) || PyLong_CheckExact(raw) ||
                       PyFloat_CheckExact(raw) || raw == Py_None;
    column.objects.append(stays ? py::reinterpret_borrow<py::object>(value) : copy_(value));
  }

  py::object copy_;
  py::dict numbers_;
  std::deque<Column> columns_;
  size_t rows_ = 0;
};

}  // namespace tfrebuild
