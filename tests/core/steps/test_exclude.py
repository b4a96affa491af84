"""The `exclude` step."""

import gzip
from pathlib import Path

import pytest
from examples import assert_written, run_examples
from judges import example, write

import tfrebuild


@pytest.mark.parametrize(
    ("name", "content", "key", "message"),
    [
        ("t.csv", ",image_id\n0,7\n1,8\n", "id", "data frame's index"),
        ("t.csv", "n,image_id\n0,7\n1,8\n", "id", "only counts the rows"),
        ("t.txt", "Hello, world\nGood day, sir\n", "s", "a whole line"),
        ("t.csv", 'id\n"1,000"\n', "id", "line 2.*thousands separator"),
        ("t.csv", "id\n1.23457E+11\n", "id", "rounded by a spreadsheet"),
    ],
)
def test_keys_to_exclude_that_would_be_misread(name, content, key, message):
    write("in", [example(id=1, s="Hello, world")])
    Path(name).write_text(content)
    with pytest.raises(tfrebuild.ConfigError, match=message):
        run_examples(exclude={"table": name, "key": key})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", '{"k": "a"}'),
        ("t.json", '{\n"k": "a"\n}'),
        ("t.json", '["a"]'),
        ("t.txt", "a\nk\nz\n"),
        ("t.csv.gz", "k\na\n"),
    ],
)
def test_short_lists_to_exclude(name, content):
    write("in", [example(k="a"), example(k="b")])
    Path(name).write_bytes((gzip.compress if name.endswith(".gz") else bytes)(content.encode()))
    run_examples(exclude={"table": name, "key": "k"})
    assert_written([example(k="b")])


def test_keys_to_exclude_on_one_line_are_a_question_and_json_lines_end_only_at_newlines():
    write("in", [example(id=n) for n in range(3)])
    Path("t").write_text("0,1\n")
    with pytest.raises(tfrebuild.ConfigError, match="may be a list of keys"):
        run_examples(exclude={"table": "t", "key": "id"})
    Path("t").write_text('{"id": 0, "text": "a\u2028b"}\n{"id": 1, "text": "c"}\n')
    run_examples(join={"table": "t", "key": "id", "missing": "drop"})
    assert_written([example(id=0, text="a\u2028b"), example(id=1, text="c")])
