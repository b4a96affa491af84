"""The test of each config in configs/ runs again, and each of its rebuilds is repeated on the fake Dataflow."""

import importlib
import inspect
import json
import os
import shutil
from pathlib import Path

import pytest
from conftest import ROOT
from dataflow_workers import Workers, retagged_wheel
from judges import data_files
from stores import empty_stores, emulators  # noqa: F401

from tfrebuild.core.config.load import load_config

pytestmark = pytest.mark.stress
OPENED_BY_WORKERS = ("input", "folder", "output", "cache")  # Functions, tokenizers and tables must travel.


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    with Workers.borrowing(tmp_path_factory.mktemp("worker")) as workers:
        yield workers


def in_bucket(value, url, is_moved=False):
    if isinstance(value, dict):
        return {key: in_bucket(each, url, is_moved or key in OPENED_BY_WORKERS) for key, each in value.items()}
    if isinstance(value, list):
        return [in_bucket(each, url, is_moved) for each in value]
    return value.replace(os.getcwd(), url) if is_moved and isinstance(value, str) else value


@pytest.fixture
def cli(cli, workers, empty_stores):
    store = workers.store = empty_stores["gs"]

    def both(*arguments, status=0):
        ran = cli(*arguments, status=status)
        if arguments[0] != "run" or status:
            return ran
        settings = [arguments[at + 1] for at, each in enumerate(arguments) if each == "--set"]
        config = load_config(arguments[1], settings).resolved()
        output = config["output"]["path"]
        for folder, _, names in os.walk(os.getcwd(), followlinks=True):
            for path in (Path(folder, name) for name in names if not folder.startswith(output)):
                store.put(os.path.relpath(path), path.read_bytes())
        Path("submitted.yaml").write_text(json.dumps(in_bucket(config, store.url)))
        cli("run", "submitted.yaml", "--overwrite", retagged_wheel(), *workers.options)
        assert store.files(f"{os.path.relpath(output)}/data") == data_files(output)
        return ran

    return both


@pytest.fixture
def run(cli):
    shutil.copytree(ROOT / "configs", ".", dirs_exist_ok=True)
    Path("data").mkdir()
    return lambda name, *options: cli("run", f"{name}.yaml", *options)


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "configs").glob("*.yaml")))
def test_a_config_gives_the_local_bytes(name, request, workers, monkeypatch):
    path = next(each for each in (ROOT / "tests").rglob("test_*.py") if f"def test_{name}(" in each.read_text())
    monkeypatch.syspath_prepend(path.parent)
    test = getattr(importlib.import_module(path.stem), f"test_{name}")
    jobs = workers.jobs
    test(*map(request.getfixturevalue, inspect.signature(test).parameters))
    assert workers.jobs > jobs
