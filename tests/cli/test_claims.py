"""A command says no more than it knows."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import text_format
from judges import column, example, write
from tensorflow_metadata.proto.v0 import schema_pb2

import tfrebuild


def test_a_module_that_now_resolves_to_other_code_is_a_change():
    write("in", [example(id=n) for n in range(4)])
    Path("c.yaml").write_text("{input: in, filter: {python: 'rules:keep'}, output: out}")
    for folder, kept in (("a", 1), ("b", 2)):
        Path(folder).mkdir()
        Path(folder, "rules.py").write_text(f"def keep(id):\n    return id == {kept}\n")
        command = [sys.executable, "-m", "tfrebuild", "run", "../c.yaml", "--if-changed"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        assert column("out", "id") == [kept]


def test_rejects_that_are_gone_or_altered_are_missed(cli):
    write("in", [example(id=n) for n in range(4)])
    Path("c.yaml").write_text("{input: in, filter: id > 1, output: {path: out, rejects: true}}")
    cli("run", "c.yaml")
    cli("verify", "out")
    (shard,) = Path("out/rejects").rglob("*.tfrecord")
    shard.write_bytes(shard.read_bytes()[::-1])
    assert "altered" in cli("verify", "out", "--json", status=1).json["damage"][0]["cause"]
    shutil.rmtree("out/rejects")
    assert "missing" in cli("verify", "out", "--json", status=1).json["damage"][0]["cause"]
    cli("run", "c.yaml", "--if-changed")
    assert shard.exists()


def test_every_named_input_must_give_something():
    write("a/x.tfrecord", [example(id=1)])
    for name in ("b/notes.md", "c/x.bin"):
        Path(name).parent.mkdir()
        Path(name).write_text("nothing that holds records")
    with pytest.raises(tfrebuild.DataError, match=r"(?s)file is in \S*b, \S*c\..*notes\.md"):
        tfrebuild.rebuild({"input": ["a", "b", "c"], "output": "out"})
    assert tfrebuild.rebuild({"input": ["a", "a/*"], "output": "out"})["read"] == 1


@pytest.mark.parametrize("file_format", ["tfrecord", "parquet"])
def test_the_report_shows_a_repeated_record_once(file_format):
    write("in", [example(id=n) for n in range(3)])
    output = {"path": "out", "shuffle": False, "format": file_format}
    tfrebuild.rebuild({"input": "in", "derive": {"x": "id + 0.4321"}, "resample": {"weight": 9}, "output": output})
    page = Path("out/report.html").read_text()
    assert [page.count(f">{n}.4321<") for n in range(3)] == [page.count(">2.4321<")] * 3 != [0] * 3


def test_a_schema_has_no_raw_control_characters(cli):
    name = "é\x1b[2J\x7f\x9b\u202e"
    write("in", [example({name: 1})])
    text = cli("spec", "in", "--format", "pbtxt").out
    assert text.replace("\n", "").isprintable() and "é" in text
    assert text_format.Parse(text, schema_pb2.Schema()).feature[0].name == name


def test_reductions_of_just_a_feature_are_found():
    from tfrebuild.core.expressions.functions import reduced_features

    assert reduced_features(ast.parse("a / sum(a) + max(b, 1) + min(c[1:])", mode="eval").body) == [("sum", "a")]
