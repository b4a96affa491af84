"""Beam's real DataflowRunner submits to a fake, whose workers install and run what was staged."""

import json
import os
import re
import site
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import pytest
from conftest import ROOT
from emulators import ACCESS_KEY, SECRET_KEY, FakeDataflow
from judges import data_files
from stores import empty_stores, emulators, store  # noqa: F401
from test_cloud import IN_SUMMER_TIME, time_zone  # noqa: F401
from test_runners import write_job

from tfrebuild.core import VERSION
from tfrebuild.native import _native

on_gs = pytest.mark.parametrize("store", ["gs"], indirect=True)
PYTHON = f"cp{sys.version_info.major}{sys.version_info.minor}"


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


# Dataflow's workers would run the staged graph; here Beam's own engine does.
WORKER = """
import json, sys
import tfrebuild.native._native
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms import environments

assert tfrebuild.native._native.__file__.startswith(sys.prefix)
pipeline = beam_runner_api_pb2.Pipeline.FromString(open("pipeline.pb", "rb").read())
for environment in pipeline.components.environments.values():
    environment.CopyFrom(environments.EmbeddedPythonEnvironment.default().to_runner_api(None))
result = FnApiRunner(bundle_repeat=1).run_via_runner_api(pipeline, PipelineOptions([]))
counters = [c for c in result.metrics().query()["counters"] if c.key.metric.name == "records_read"]
print(json.dumps({"records_read": sum(c.result for c in counters)}))
"""


@dataclass
class Workers:
    """They live in UTC, and see none of the launcher's files."""

    store: object
    folder: Path
    pip_options: tuple = ()
    package: str = ""

    def __post_init__(self):
        self.python, self.fake = self.folder / "bin/python", FakeDataflow(self.work)
        self.options = ["--runner=DataflowRunner", "--project=example", "--region=us-central1", "--no_auth"]
        self.options += [
            f"--temp_location={self.store.url}/tmp",
            f"--dataflow_endpoint=http://localhost:{self.fake.port}",
        ]

    def run(self, *command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"TZ": "UTC0"}
        return subprocess.run([self.python, *command], cwd=self.folder, env=environment, capture_output=True, text=True)

    def download(self, url, name):
        key = re.sub("^(gs://|storage.googleapis.com/)bucket/", "", url)
        (self.folder / name).write_bytes(self.store.client.bucket("bucket").blob(key).download_as_bytes())

    def install(self, job):
        """As sdks/python/container/piputil.go does: twice, and unless an experiment says otherwise, not isolated."""
        for package in job["environment"]["workerPools"][0]["packages"]:
            self.download(package["location"], package["name"])
        isolated = "pip_use_build_isolation" in job["environment"].get("experiments", ())
        pip = ["-m", "pip", "install", "--no-cache-dir", "--disable-pip-version-check", *self.pip_options]
        (self.package,) = (self.folder / "extra_packages.txt").read_text().split()
        for first in (["--upgrade", "--force-reinstall", "--no-deps"], []):
            ran = self.run(*pip, *first, *["--no-build-isolation"] * (not isolated), self.folder / self.package)
            assert ran.returncode == 0, ran.stdout[-2000:] + ran.stderr[-2000:]

    def work(self, job):
        self.download(job["environment"]["sdkPipelineOptions"]["options"]["pipelineUrl"], "pipeline.pb")
        if not self.package:
            self.install(job)
        for name in ("rules.py", "weights.csv"):
            os.rename(name, f"{name}.away")
        ran = self.run("-c", WORKER)
        for name in ("rules.py", "weights.csv"):
            os.rename(f"{name}.away", name)
        self.fake.counters = json.loads(ran.stdout) if ran.returncode == 0 else {}
        return ran.stderr[-3000:] if ran.returncode else None


def bare_environment(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return next(folder.glob("lib/*/site-packages"))


def retagged_wheel(platform, change=lambda source: source):
    """Of the extension that is built here."""
    path = Path(f"tfrebuild-{VERSION}-{PYTHON}-{PYTHON}-{platform}.whl")
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"tfrebuild-{VERSION}.dist-info/WHEEL", f"Tag: {PYTHON}-{PYTHON}-{platform}\n")
        for file in filter(Path.is_file, Path(_native.__file__).parent.iterdir()):
            wheel.writestr(f"tfrebuild/native/{file.name}", change(file.read_bytes()))
    return f"--extra_package={path}"


@on_gs
def test_a_staged_wheel_gives_the_local_bytes(cli, store, tune, tmp_path, time_zone):
    tune(unit_bytes=9000, partition_rows=500)  # cuts files
    time_zone(IN_SUMMER_TIME)
    # It borrows the libraries installed here, but not the hook that finds this checkout.
    (bare_environment(tmp_path / "worker") / "libraries.pth").write_text(site.getsitepackages()[0])
    workers = Workers(store, tmp_path / "worker", ("--no-index", "--no-deps", "--ignore-installed", "--no-compile"))
    assert workers.run("-c", "import tfrebuild.core").returncode
    with workers.fake:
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
        assert all(f"{name}=={version(name)}\n" in metadata.decode() for name in ("pyarrow", "pillow", "numpy"))
        assert "error: the filter keeps nothing" in cli(*run, "--overwrite", "--set", "filter=id < 0", status=1).err


@pytest.mark.stress
@pytest.mark.timeout(1800)
@on_gs
def test_the_staged_job_installs_in_beams_image(cli, store, tmp_path, time_zone):
    """Needs a package index. The image has Beam with its `gcp` extra, pip, setuptools and wheel."""
    time_zone(IN_SUMMER_TIME)
    bare_environment(tmp_path / "worker")
    workers = Workers(store, tmp_path / "worker")
    image = [f"apache-beam[gcp]=={version('apache-beam')}", "pip", "setuptools", "wheel"]
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", "--python", workers.python, *image], check=True)
    assert workers.run("-c", "import pybind11").returncode
    with workers.fake:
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
from tfrebuild.core.execution import progress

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
    monkeypatch.setattr("tfrebuild.core.passes.table_input.LARGE_BYTES", 1)
    Path("large.csv").write_text("id,weight\n1,5\n2,6\n")
    Path("images").mkdir()
    jobs = []
    workers = Workers(store, tmp_path)
    workers.fake.work = jobs.append
    with workers.fake:
        assert f"{path} is a local path" in cli(*small_job(store, workers, **steps), status=2).err
    assert not jobs


@on_gs
@pytest.mark.parametrize(
    ("steps", "package"),
    [
        ({"derive": {"ids": {"tokenize": "text", "with": "tokenizer.json"}}}, "tokenizers"),
        ({"filter": "duration(text) < 10"}, "soundfile"),
    ],
)
def test_workers_get_the_packages_that_the_steps_need(cli, store, tmp_path, steps, package):
    model = {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"}
    Path("tokenizer.json").write_text(json.dumps({"version": "1.0", "model": model}))
    workers = Workers(store, tmp_path)
    workers.fake.work = lambda job: None
    with workers.fake:
        cli(*small_job(store, workers, **steps), "--no-wait")
    (sdist,) = (content for name, content in store.files("tmp").items() if name.endswith(".tar.gz"))
    Path("sdist").write_bytes(sdist)
    with tarfile.open("sdist") as archive:
        setup = archive.extractfile(f"tfrebuild-{VERSION}/setup.py").read().decode()
    assert re.findall(r"(?:tokenizers|soundfile)==[^']+", setup) == [f"{package}=={version(package)}"]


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
