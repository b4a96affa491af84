"""A command does what it was asked, or says what it does instead."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from judges import counts, example, write

import tfrebuild
from tfrebuild.pipelines.beam_options import ignored_options


@pytest.fixture(autouse=True)
def config(in_tmp_path):
    write("a", [example(label=n % 2, name=["train", "Train"][n % 2], age=n or None) for n in range(4)])
    Path("c.yaml").write_text("{input: a, output: out}")


def snapshot():
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in Path().rglob("*") if path.is_file()}


def test_a_dry_run_is_a_plan(cli):
    cli("run", "c.yaml")
    before, planned = snapshot(), cli("plan", "c.yaml").out
    for words in ("c.yaml --dry-run", "c.yaml --dry_run true", "--dry_run c.yaml", "--dry_run=True c.yaml"):
        assert cli("run", "--overwrite", *words.split()).out == planned
    cli("convert", "a", "--to", "new", "--dry-run")
    assert tfrebuild.rebuild("c.yaml", overwrite=True, beam_options=["--dry_run", "true"])["read"] == 4
    assert snapshot() == before
    cli("convert", "a", "--to", "new", "--dry_run", "false")
    assert Path("new/manifest.json").exists()


def test_an_option_without_effect_is_named(cli):
    warned = cli("plan", "c.yaml", "--num_workers", "8", "--streaming", "--direct_num_workers=1").err
    assert "--num_workers, --streaming: no effect on the direct runner" in warned


@pytest.mark.parametrize(
    ("runner", "schemes", "used", "ignored"),
    [
        ("direct", [], "--runner --direct_running_mode", "--s3_endpoint_url --project --template_location"),
        ("direct", ["s3"], "--s3_endpoint_url", "--project --region"),
        ("dask", ["gs"], "--dask_client_address --project", "--dask_partition_size --machine_type"),
        ("dataflow", ["gs"], "--region --machine_type --setup_file", "--direct_num_workers --flink_master"),
        ("flink", [], "--flink_master --temp_location --environment_type", "--region --spark_version"),
    ],
)
def test_which_options_a_runner_ignores(runner, schemes, used, ignored):
    assert ignored_options([*used.split(), *ignored.split()], runner, schemes) == ignored.split()


@pytest.mark.parametrize(
    ("typed", "hint"),
    [("--dryrun", "--dry-run"), ("--worker", "--workers"), ("--no_wait", "--no-wait"), ("--regon", "--region")],
)
def test_hints_suggest_our_flags_first(cli, typed, hint):
    assert f"Did you mean '{hint}'" in cli("run", "c.yaml", typed, status=2).err


def test_inspect_leaves_a_datasets_report_alone(cli, monkeypatch):
    cli("run", "c.yaml")
    monkeypatch.chdir("out")
    before = snapshot()
    assert "--html inspect.html" in cli("inspect", ".", "--html", status=2).err
    assert snapshot() == before
    cli("inspect", ".", "--html", "inspect.html")


@pytest.mark.parametrize(
    ("setting", "warning"),
    [
        ("resample.weight=1000000", "repeats some records"),
        ("filter=age > 1 and label >= 0", "drops 1 record for which it is unknown: some have no 'age'. To keep"),
    ],
)
def test_warnings(cli, setting, warning):
    assert warning in " ".join(cli("plan", "c.yaml", "--json", "--set", setting).json["warnings"])


def test_splits_that_differ_only_in_case(cli):
    error = cli("plan", "c.yaml", "--set", "split.by=name", status=2).err
    assert "differ only in case" in error and "output.name" not in error


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("w.csv", "weight,label\n2,0\n3,1\n"),
        ("w.csv", "Weights;;\n\n;Factor;Label\n0;2;0\n1;3;1\n"),
        ("w.csv", "id,label,weight\n1,0,2\n0,1,3\n"),
        ("w.json", '[{"w": 2, "label": 0}, {"w": 3, "label": 1}]'),
        ("w.parquet", None),
    ],
)
def test_a_weight_tables_header_says_where_the_key_is(name, text):
    if text:
        Path(name).write_text(text)
    else:
        pq.write_table(pa.table({"w": [2, 3], "label": [0, 1]}), name)
    tfrebuild.rebuild({"input": "a", "resample": {"key": "label", "weight": {"table": name}}, "output": "out"})
    assert counts("out", "label") == {0: 4, 1: 6}


def test_a_weight_table_with_two_columns_that_could_be_the_weights():
    Path("w.csv").write_text("count,label,factor\n1,0,2\n0,1,3\n")
    with pytest.raises(tfrebuild.ConfigError, match="weight_column"):
        tfrebuild.rebuild({"input": "a", "resample": {"key": "label", "weight": {"table": "w.csv"}}, "output": "out"})
