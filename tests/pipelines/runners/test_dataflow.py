"""Beam's real DataflowRunner submits to a fake, whose workers install and run what was staged."""

import gzip
import io
import json
import os
import re
import site
import subprocess
import sys
import tarfile
import wave
import zipfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
from conftest import ROOT
from dataflow_workers import Workers, bare_environment, retagged_wheel
from emulators import ACCESS_KEY, SECRET_KEY, FakeDataflow
from judges import data_files, image
from runner_job import write_job
from stores import IN_SUMMER_TIME, empty_stores, emulators, store, time_zone  # noqa: F401  # noqa: F401

from tfrebuild.core import VERSION
from tfrebuild.core.config import base
from tfrebuild.core.config.base import Section
from tfrebuild.core.config.input import Input
from tfrebuild.core.config.steps import STEPS, step_class

on_gs = pytest.mark.parametrize("store", ["gs"], indirect=True)


def test_dataflow_mistakes_are_found_before_submitting(cli, monkeypatch):
    write_job()
    error = cli("run", "config.yaml", "--runner", "DataflowRunner", "--project", "p", status=2).err
    assert all(part in error for part in ("--region is missing", "--temp_location is missing", "in is a local path"))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "absent.json")
    options = ["--runner=DataflowRunner", "--project=example", "--region=r", "--temp_location=gs://bucket/t"]
    assert "credentials" in cli("convert", "gs://b/in", "--to", "gs://b/out", *options, status=2).err
    bare = [*options, "--temp_location=gs://bucket"]
    assert "must be a folder in a bucket" in cli("convert", "gs://b/in", "--to", "gs://b/out", *bare, status=2).err
    monkeypatch.setattr("tfrebuild.pipelines.runners.preflight._is_installed", lambda _: False)
    assert "`gcp` extra" in cli("convert", "gs://b/in", "--to", "gs://b/out", *options, status=2).err


@on_gs
def test_a_staged_wheel_gives_the_local_bytes(cli, store, tune, tmp_path_factory, time_zone, monkeypatch):
    tune(unit_bytes=9000, partition_rows=500)  # cuts files
    time_zone(IN_SUMMER_TIME)
    workers = Workers.borrowing(tmp_path_factory.mktemp("worker"))
    workers.store = store
    assert workers.run("-c", "import tfrebuild.core").returncode
    with workers:
        run = ["run", "config.yaml", *store.paths, *workers.options]
        assert "does not fit the workers" in cli(*run, retagged_wheel("manylinux_2_39_x86_64"), status=2).err
        assert (
            "does not fit"
            in cli(*run, retagged_wheel("manylinux_2_5_x86_64"), "--machine_type=t2a-standard-1", status=2).err
        )
        assert "other sources" in cli(*run, retagged_wheel("manylinux_2_5_x86_64", bytes.upper), status=2).err
        run.append(retagged_wheel("manylinux_2_17_x86_64"))
        ran = cli(*run)
        assert "console.cloud.google.com/dataflow/jobs/us-central1/j1?project=example" in ran.err
        assert "(1,200 records)" in ran.err and "Wrote" in ran.out
        assert store.files("out/data") == data_files("out")
        assert (workers.folder / "pipeline.pb").stat().st_size < 1 << 20
        metadata = zipfile.ZipFile(workers.folder / workers.package).read(f"tfrebuild-{VERSION}.dist-info/METADATA")
        assert all(
            f"{name}=={version(name)}\n" in metadata.decode()
            for name in ("pyarrow", "jinja2", "tokenizers", "soundfile")
        )
        assert "error: the filter keeps nothing" in cli(*run, "--overwrite", "--set", "filter=id < 0", status=1).err

        write_raw_job(store)
        monkeypatch.setattr("tfrebuild.core.engine.passes.table_input.LARGE_BYTES", 100)
        monkeypatch.setattr("tfrebuild.core.formats.shares.MOST_BYTES", 200)
        cli("run", "raw.yaml")
        cli("run", "raw.yaml", "--set", f"output={store.url}/raw", *workers.options, retagged_wheel())
        assert store.files("raw/data") == data_files("raw")
        assert workers.jobs == 4  # one of them surveyed the large table


def write_raw_job(store):
    """Its tokenizer and its small table are local, and its steps need both optional packages."""
    with wave.open(sound := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(200))
    store.put("files/0", sound.getvalue())
    store.put("files/1", image(1))
    store.put("rows.csv", ("id,text\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(30))).encode())
    store.put("large.csv.gz", gzip.compress(("id,x\n" + "".join(f"{n},{n / 4}\n" for n in range(90))).encode()))
    Path("small.csv").write_text("text,y\na,1\nb,2\n")
    model = {"type": "WordLevel", "vocab": {"a": 0, "b": 1}, "unk_token": "a"}
    Path("tokenizer.json").write_text(json.dumps({"version": "1.0", "model": model}))
    steps = [
        {"join": [{"table": f"{store.url}/large.csv.gz", "key": "id"}, {"table": "small.csv", "key": "text"}]},
        {"derive": {"media": {"file": "str(id % 2)", "folder": f"{store.url}/files"}}},
        {"filter": "decodes(media)"},
        {"derive": {"ids": {"tokenize": "text", "with": "tokenizer.json"}}},
    ]
    Path("raw.yaml").write_text(json.dumps({"input": f"{store.url}/rows.csv", "steps": steps, "output": "raw"}))


@pytest.mark.stress
@pytest.mark.timeout(1800)
@on_gs
def test_the_staged_job_installs_in_beams_image(cli, store, tmp_path_factory, time_zone):
    """Needs a package index. The image has Beam with its `gcp` extra, pip, setuptools and wheel."""
    time_zone(IN_SUMMER_TIME)
    workers = Workers(store, tmp_path_factory.mktemp("worker"))
    bare_environment(workers.folder)
    packages = [f"apache-beam[gcp]=={version('apache-beam')}", "pip", "setuptools", "wheel"]
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", "--python", workers.python, *packages], check=True)
    assert workers.run("-c", "import pybind11").returncode
    with workers:
        cli("run", "config.yaml", *store.paths, *workers.options)
    assert store.files("out/data") == data_files("out")


@on_gs
def test_what_stays_at_the_launcher(cli, store, empty_stores, tmp_path):
    private, public = empty_stores["s3"], replace(empty_stores["s3"], bucket="public")
    private.put_input()
    public.put_input()
    jobs, workers = [], Workers(store, tmp_path / "worker")
    workers.fake.work = jobs.append
    options = [*workers.options, *private.options, "--impersonate_service_account=launcher@p.example"]
    with workers.fake:
        for source, output in ((private, store), (public, public)):
            error = cli("convert", f"{source.url}/in [1]", "--to", f"{output.url}/out", *options, status=2).err
            assert "no AWS credentials" in error and not jobs
        cli("run", "config.yaml", *store.paths, "--set", f"input={public.url}/in [1]", *options, "--no-wait")
    staged = {name.rpartition("/")[2]: content for name, content in store.files("tmp").items()}
    assert {"tasks", "pipeline.pb"} <= staged.keys() and b"127.0.0.1" in staged["tasks"]
    for content in (*staged.values(), json.dumps(jobs).encode()):
        assert SECRET_KEY.encode() not in content and ACCESS_KEY.encode() not in content
    assert not any(b"launcher@" in content for content in staged.values())

    # The source builds with setuptools alone.
    packages = bare_environment(workers.folder)
    for name in ("setuptools", "_distutils_hack"):
        (packages / name).symlink_to(Path(site.getsitepackages()[0], name))
    Path("sdist").write_bytes(staged[f"tfrebuild-{VERSION}.tar.gz"])
    with tarfile.open("sdist") as archive:
        archive.extractall(filter="data")
    hook = f"import os; os.chdir('../tfrebuild-{VERSION}'); from setuptools import build_meta as b; b.build_sdist('.')"
    ran = workers.run("-c", hook)
    assert ran.returncode == 0, ran.stderr


RETRYING_WORKER = """
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms import environments
from tfrebuild.core.engine.execution import progress

progress._GRACE_SECONDS = progress._LOOK_SECONDS_IN_BUCKET = -1  # as if the second try came much later
pipeline = beam_runner_api_pb2.Pipeline.FromString(open("pipeline.pb", "rb").read())
for environment in pipeline.components.environments.values():
    environment.CopyFrom(environments.EmbeddedPythonEnvironment.default().to_runner_api(None))
FnApiRunner(bundle_repeat=1).run_via_runner_api(pipeline, PipelineOptions([]))
"""


def small_job(store, workers, **steps):
    """The arguments that run it."""
    store.put("rows.csv", b"id,text\n1,a\n2,a\n")
    Path("job.yaml").write_text(json.dumps({"input": f"{store.url}/rows.csv", "output": f"{store.url}/out", **steps}))
    return ["run", "job.yaml", *workers.options]


@on_gs
def test_a_failed_bundle_that_is_tried_again_reports_its_error(cli, store, tmp_path):
    workers = Workers(store, tmp_path)

    def work(job):
        workers.download(job["environment"]["sdkPipelineOptions"]["options"]["pipelineUrl"], "pipeline.pb")
        ran = subprocess.run([sys.executable, "-c", RETRYING_WORKER], capture_output=True)
        return "a worker failed" if ran.returncode else None

    workers.fake.work = work
    Path("mine.py").write_text("def broken(record):\n    raise ValueError('my own mistake')")
    with workers.fake:
        assert "my own mistake" in cli(*small_job(store, workers, map={"python": "mine.py:broken"}), status=1).err


@on_gs
def test_a_job_that_is_done_without_a_result_has_failed(cli, store, tmp_path):
    workers = Workers(store, tmp_path)
    workers.fake.work = lambda job: None
    with workers.fake:
        assert "left no result" in cli(*small_job(store, workers), status=1).err


@on_gs
@pytest.mark.parametrize(
    ("steps", "path"),
    [
        ({"join": {"table": "large.csv", "key": "id"}}, "large.csv"),
        ({"exclude": {"table": "large.csv", "key": "id", "key_column": "id"}}, "large.csv"),
        ({"derive": {"image": {"file": "text", "folder": "images"}}}, "images"),
    ],
)
def test_what_workers_cannot_reach_is_refused(cli, store, tmp_path, monkeypatch, steps, path):
    monkeypatch.setattr("tfrebuild.core.engine.passes.table_input.LARGE_BYTES", 1)
    Path("large.csv").write_text("id,weight\n1,5\n2,6\n")
    Path("images").mkdir()
    jobs = []
    workers = Workers(store, tmp_path)
    workers.fake.work = jobs.append
    with workers.fake:
        assert f"{path} is a local path" in cli(*small_job(store, workers, **steps), status=2).err
    assert not jobs


def path_fields(kind, seen):
    """Of the sections in this type, as `Section.field`."""
    if isinstance(kind, type) and issubclass(kind, Section) and kind not in seen:
        seen.add(kind)
        for name, hint in get_type_hints(kind, include_extras=True).items():
            if name in kind.model_fields:
                yield from [(kind, name)] * (repr(base.Path.__metadata__[0]) in repr(hint))
                yield from path_fields(hint, seen)
    for inner in get_args(kind):
        yield from path_fields(inner, seen)


def test_every_path_of_a_step_travels_or_is_checked():
    """A new path must either be read in `prepare` and be listed here, or be given by `read_by_workers`."""
    travelling = {"table", "source", "depends", "template"}
    found = {pair for name in STEPS for pair in path_fields(step_class(name).spec_type, {Input})}
    assert {"table", "folder"} <= {name for _, name in found}
    for kind, name in found:
        assert name in travelling or "path" in kind.model_construct(**{name: "path"}).read_by_workers(), (kind, name)


def test_a_users_pipeline_keeps_keys_out_of_its_graph(empty_stores):
    import pickle

    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.portable_runner import PortableRunner

    from tfrebuild.storage.remote import BeamStorage

    store = empty_stores["s3"]
    store.put("file", b"content")
    pickled = pickle.dumps(BeamStorage.of(beam.Pipeline(PortableRunner(), PipelineOptions(store.options))))
    assert SECRET_KEY.encode() not in pickled
    assert pickle.loads(pickled).read(f"{store.url}/file") == b"content"  # Beam itself hands workers the options


def test_the_image_is_for_the_workers_processor_and_this_machines_libraries():
    stages = re.findall("^FROM .*", (ROOT / "deploy/Dockerfile").read_text(), re.MULTILINE)
    assert len(stages) == 4 and all("--platform=" in stage for stage in stages)
    Path("docker").write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    Path("docker").chmod(0o755)
    command = ["make", "-sC", ROOT, "image", "IMAGE=example", f"LAUNCHER={sys.executable}"]
    given = subprocess.check_output(command, env=os.environ | {"PATH": f"{Path.cwd()}:{os.environ['PATH']}"}, text=True)
    assert {"PLATFORM=linux/amd64", f"BEAM={version('apache-beam')}"} <= set(given.splitlines())
    assert f" pyarrow=={version('pyarrow')} " in re.search("^PINS=.*", given, re.MULTILINE)[0]


@on_gs
def test_the_flex_template_launcher(store):
    store.put("config.yaml", f"input: '{store.url}/in [1]'\noutput: {store.url}/out".encode())
    given = {"config": f"{store.url}/config.yaml", "overwrite": "true"}
    assert {
        parameter["name"] for parameter in json.loads((ROOT / "deploy/metadata.json").read_text())["parameters"]
    } == given.keys()
    given |= {
        "runner": "DataflowRunner",
        "project": "example",
        "region": "us-central1",
        "temp_location": f"{store.url}/tmp",
    }
    given |= {
        "template_location": f"{store.url}/made/job.json",
        "sdk_container_image": "example/tfrebuild",
        "job_name": "flex",
    }
    with FakeDataflow(lambda job: "a template starts no job") as fake:
        given["dataflow_endpoint"] = f"http://localhost:{fake.port}"
        flags = [f"--{name}={value}" for name, value in given.items()]
        subprocess.run([sys.executable, ROOT / "deploy/launch.py", "--no_auth", *flags], check=True)
    assert not fake.error
    assert json.loads(store.files("made")["job.json"])["name"] == "flex"
    assert not store.files("out")


@on_gs
def test_beams_own_validation_accepts_the_job(cli, store, monkeypatch):
    """An endpoint at `localhost` turns that off. A template is written without any request to the endpoint."""
    monkeypatch.setattr("apache_beam.internal.gcp.auth.get_service_credentials", lambda _: None)  # It looks for 20 s.
    options = ["--runner=DataflowRunner", "--region=us-central1", "--no_auth", "--sdk_container_image=example/image"]
    options += [f"--temp_location={store.url}/tmp", f"--template_location={store.url}/made/job.json"]
    run = ["run", "config.yaml", *store.paths, *options, "--dataflow_endpoint=https://127.0.0.1"]
    assert "Invalid Project ID" in cli(*run, "--project=p", status=2).err
    cli(*run, "--project=example")
    given = json.loads(store.files("made")["job.json"])["environment"]["sdkPipelineOptions"]["options"]
    assert given["temp_location"].startswith(f"{store.url}/tmp")
