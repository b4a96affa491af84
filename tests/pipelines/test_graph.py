"""The graph as a Beam user sees it, and runs that share a process."""

import gc
import re
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from conftest import ROOT
from judges import column, data_files, labelled

import tfrebuild
from tfrebuild.core.config.load import load_config
from tfrebuild.core.config.steps import STEPS
from tfrebuild.core.outputs.destination import Destination
from tfrebuild.pipelines.launch import rebuild_job
from tfrebuild.pipelines.runtime import Runtime, open_source

EVERY_STEP = {
    "sample": 0.9,
    "derive": {"twice": "id * 2"},
    "exclude": {"key": "id", "input": "in"},
    "map": lambda record: record,
    "output": {"path": "out", "rejects": True},
    "filter": "id > 0",
    "dedupe": True,
    "split": {"folds": 2, "holdout": 0, "stratify": "label"},
    "resample": {"key": "label", "balance": {"repeat_factor": 0.5}},
}


def applied(**steps):
    labelled("in", {0: 500, 1: 100})
    config, runtime = load_config({"input": "in", "output": "out", **steps}), Runtime()
    source = open_source(config, runtime)
    pipeline, found = beam.Pipeline(FnApiRunner(), PipelineOptions([])), []
    rebuild_job(config, source, runtime, Destination(source.storage, config.output.path, False)).graph(pipeline)

    class Visitor(beam.pipeline.PipelineVisitor):
        def visit_transform(self, node):
            found.append(node)

    pipeline.visit(Visitor())
    return list(dict.fromkeys(node.full_label.split("/")[0] for node in found)), found


def test_the_top_level_reads_as_the_config_does():
    ends = ["MergeSchemas", "MakePlan", "RouteRecords", "WriteBlocks", "Commit"]
    steps = ["Sample", "Derive+Filter", "Exclude", "Dedupe", "Split", "Resample", "Map", "KeepRejects"]
    assert applied(**EVERY_STEP)[0] == ["ListInputs", "ScanRecords", *steps, *ends]
    assert applied()[0] == ["ListInputs", "ScanRecords", *ends]


def test_every_pcollection_has_a_type_and_no_pickling_coder(tune):
    tune(unit_bytes=2000, partition_rows=5, bucket_records=10, fan_out=4)
    _, nodes = applied(**EVERY_STEP)
    assert {"Stitch", "Decide", "SecondRound"} <= {node.full_label.split("/")[-1] for node in nodes}
    for node in nodes:
        for output in node.outputs.values():
            if "/Create/" not in node.full_label:  # Beam's own, which holds one number
                assert output.element_type and "Any" not in str(output.element_type), node.full_label
                assert "Primitives" not in str(beam.coders.registry.get_coder(output.element_type)), node.full_label


def test_waiting_between_bundles_changes_no_result_and_no_error(monkeypatch):
    labelled("in", {0: 500, 1: 100})
    config = {"input": "in", **EVERY_STEP, "exclude": None}
    tfrebuild.rebuild(config, workers=2)
    expected = data_files("out")
    monkeypatch.setattr("tfrebuild.pipelines.runners.local._LARGE_INPUT_BYTES", 0)
    tfrebuild.rebuild(config, workers=2, overwrite=True)
    assert data_files("out") == expected
    with pytest.raises(tfrebuild.DataError, match="ZeroDivisionError"):
        tfrebuild.rebuild(config | {"map": lambda record: 1 / 0}, workers=2, overwrite=True)
    assert data_files("out") == expected


@pytest.mark.parametrize("workers", [1, 2])
def test_overlapping_runs_change_nothing_of_the_process(workers):
    labelled("in", {0: 20, 1: 5})
    both, seen = threading.Barrier(2, timeout=60), set()

    def state():
        return sys.getswitchinterval(), gc.isenabled(), None in sys.modules.values()

    def keep(id):
        if id == 0:
            both.wait()
        seen.add(state())
        return id % 2 == 0

    before, switch = state(), sys.setswitchinterval
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(2) as threads:
        patch.setattr(sys, "setswitchinterval", lambda interval: (seen.add(interval), switch(interval)))
        configs = [{"input": "in", "filter": keep, "output": name} for name in ("a", "b")]
        list(threads.map(lambda config: tfrebuild.rebuild(config, workers=workers), configs))
    assert seen == {before} == {state()}
    assert data_files("a") == data_files("b") and sorted(column("a", "id")) == list(range(0, 25, 2))


def test_the_step_that_the_docs_add(monkeypatch):
    module = types.ModuleType("tfrebuild.core.steps.cap")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(STEPS, "cap", "Keeps each key's first records.")
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)[1], vars(module))
    labelled("in", {0: 20, 1: 2})
    tfrebuild.rebuild({"input": "in", "steps": [{"cap": {"key": "label", "most": 3}}], "output": "out"}, workers=1)
    assert sorted(column("out", "label")) == [0, 0, 0, 1, 1]
