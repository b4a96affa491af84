"""gs://, s3:// and Dataflow, against fakes on loopback."""

import json
import os
import site
import subprocess
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

import boto3
import pytest
from apache_beam.portability.api import beam_runner_api_pb2
from conftest import ROOT
from emulators import FakeDataflow, FlakyProxy, emulator
from google.cloud import storage
from judges import data_files
from test_runners import write_job

from tfrebuild.core.outputs import commit
from tfrebuild.storage.remote import BeamStorage
from tfrebuild.transforms import commit as committing


@dataclass
class Store:
    """A fresh prefix in a bucket, reached with the store's own client."""

    scheme: str
    client: object
    proxy: FlakyProxy
    options: list
    prefix: str

    @property
    def url(self):
        return f"{self.scheme}://bucket/{self.prefix}"

    def put(self, name, data):
        if self.scheme == "gs":
            self.client.bucket("bucket").blob(f"{self.prefix}/{name}").upload_from_string(data)
        else:
            self.client.put_object(Bucket="bucket", Key=f"{self.prefix}/{name}", Body=data)

    def files(self, folder):
        prefix = f"{self.prefix}/{folder}/"
        if self.scheme == "gs":
            return {
                blob.name.removeprefix(prefix): blob.download_as_bytes()
                for blob in self.client.list_blobs("bucket", prefix=prefix)
            }
        keys = [item["Key"] for item in self.client.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", [])]
        return {
            key.removeprefix(prefix): self.client.get_object(Bucket="bucket", Key=key)["Body"].read() for key in keys
        }

    @property
    def paths(self):
        return ["--set", f"input={self.url}/in [1]", "--set", f"output.path={self.url}/out", *self.options]


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    with emulator("gs", tmp_path_factory.mktemp("gs")) as gs, emulator("s3", tmp_path_factory.mktemp("s3")) as s3:
        yield {"gs": gs, "s3": s3}


@pytest.fixture(params=["gs", "s3"])
def store(request, ports, monkeypatch, cli):
    """Holds the input of a job whose local result is in `out`."""
    scheme = request.param
    direct = f"http://127.0.0.1:{ports[scheme]}"
    with FlakyProxy(ports[scheme]) as proxy:
        if scheme == "gs":
            monkeypatch.setenv("STORAGE_EMULATOR_HOST", direct)
            client, options = storage.Client.create_anonymous_client(), []
            monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{proxy.port}")
        else:
            client = boto3.client(
                "s3", "us-east-1", endpoint_url=direct, aws_access_key_id="a", aws_secret_access_key="b"
            )
            client.create_bucket(Bucket="bucket")
            options = [f"--s3_endpoint_url=http://127.0.0.1:{proxy.port}", "--s3_region_name", "us-east-1"]
            options += ["--s3_access_key_id=a", "--s3_secret_access_key=b"]
        write_job()
        cli("run", "config.yaml")
        store = Store(scheme, client, proxy, options, uuid.uuid4().hex)
        for path in Path("in").iterdir():
            store.put(f"in [1]/{path.name}", path.read_bytes())
        yield store


def test_a_rebuild_equals_the_local_one_despite_errors(cli, store, tune):
    tune(unit_bytes=15_000)
    store.proxy.flaky = True
    cli("run", "config.yaml", *store.paths)
    store.proxy.flaky = False
    assert store.files("out/data") == data_files("out")
    assert {name.split("/")[0] for name in store.files("out")} == set(os.listdir("out"))
    assert store.proxy.dropped and set(store.proxy.refused) == set(store.proxy.seen) >= {"GET", "PUT", "POST"}


def test_every_command(cli, store):
    source, options = f"{store.url}/in [1]", store.options
    assert (
        cli("inspect", *options, f"{source}/part*", "--json").json["features"]
        == cli("inspect", "in", "--json").json["features"]
    )
    assert cli("head", source, "--json", *options).json == cli("head", "in", "--json").json
    assert cli("spec", f"{source}/part1", *options).out == cli("spec", "in").out
    assert source in cli("init", source, *options).out
    assert "matches no file" in cli("inspect", f"{store.url}/absent", *options, status=2).err
    cli("convert", "in", "--to", f"{store.url}/parquet", "--format", "parquet", *options)
    assert cli("verify", f"{store.url}/parquet", "--json", *options).json["records"] == 1200
    cli("convert", f"{store.url}/parquet", "--to", "back", *options)
    assert cli("head", "back", "--json").json == cli("head", "in", "--json").json


def test_overwriting_and_dying_in_the_commit(cli, store, monkeypatch):
    cli("run", "config.yaml", *store.paths, "--set", "output.shards=5")
    assert "--overwrite" in cli("run", "config.yaml", *store.paths, status=2).err
    assert "up to date" in cli("run", "config.yaml", *store.paths, "--set", "output.shards=5", "--if-changed").out
    with monkeypatch.context() as patch:
        patch.setattr(BeamStorage, "rename", lambda *_: open("absent/file"))  # noqa: SIM115
        cli("run", "config.yaml", *store.paths, "--overwrite", status=1)
    assert "half written" in cli("inspect", f"{store.url}/out", *store.options, status=1).err
    cli("run", "config.yaml", *store.paths)
    assert store.files("out/data") == data_files("out")
    assert not any(name.startswith("_") for name in store.files("out"))


def test_a_run_that_lost_the_output_writes_nothing(cli, store, monkeypatch):
    documents = commit._documents
    monkeypatch.setattr(
        commit, "_documents", lambda *given: store.put("out/_tfrebuild/owner", b"other") or documents(*given)
    )
    assert "taken over" in cli("run", "config.yaml", *store.paths, status=1).err
    assert list(store.files("out")) == ["_tfrebuild/owner"]


def test_a_duplicate_commit_that_is_overtaken_leaves_the_manifest(cli, store, monkeypatch):
    cli("run", "config.yaml", *store.paths, "--set", "output.shards=5")
    remove, overtaking = BeamStorage.remove, []

    def first_attempt(*given):
        overtaking.append(lambda: commit.commit(*given))
        return commit.commit(*given)

    def slow_remove(self, path):
        if path.endswith("/out/manifest.json") and overtaking:
            overtaking.pop()()
        remove(self, path)

    monkeypatch.setattr(committing, "commit", first_attempt)
    monkeypatch.setattr(BeamStorage, "remove", slow_remove)
    cli("run", "config.yaml", *store.paths, "--overwrite")
    assert not overtaking and store.files("out/data") == data_files("out")
    assert {name.split("/")[0] for name in store.files("out")} == set(os.listdir("out"))


def test_dataflow_mistakes_are_found_before_submitting(cli, monkeypatch):
    write_job()
    error = cli("run", "config.yaml", "--runner", "DataflowRunner", "--project", "p", status=2).err
    assert all(part in error for part in ("--region is missing", "--temp_location is missing", "in is a local path"))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "absent.json")
    options = ["--runner=DataflowRunner", "--project=p", "--region=r", "--temp_location=gs://b/t"]
    assert "credentials" in cli("convert", "gs://b/in", "--to", "gs://b/out", *options, status=2).err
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


@pytest.mark.parametrize("store", ["gs"], indirect=True)
def test_what_is_staged_for_dataflow_runs_in_a_clean_environment(cli, store, tune, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    tune(unit_bytes=9000, partition_rows=500)  # cuts files
    worker = tmp_path / "worker"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", worker], check=True)
    python, packages = worker / "bin/python", next(worker.glob("lib/*/site-packages"))
    # It sees the libraries installed here, as no index may be asked, but not the hook that finds this checkout.
    (packages / "libraries.pth").write_text(site.getsitepackages()[0])
    assert subprocess.run([python, "-c", "import tfrebuild.core"], cwd=worker, capture_output=True).returncode

    def download(url):
        return store.client.bucket("bucket").blob(url.removeprefix("gs://bucket/")).download_as_bytes()

    def work(job):
        (worker / "pipeline.pb").write_bytes(
            download(job["environment"]["sdkPipelineOptions"]["options"]["pipelineUrl"])
        )
        (sdist,) = [p for p in job["environment"]["workerPools"][0]["packages"] if p["name"].endswith(".tar.gz")]
        if not (packages / "tfrebuild").exists():
            (worker / sdist["name"]).write_bytes(
                download(sdist["location"].replace("storage.googleapis.com/", "gs://"))
            )
            install = [
                python,
                "-m",
                "pip",
                "install",
                "--no-index",
                "--no-deps",
                "--no-build-isolation",
                "--ignore-installed",
                sdist["name"],
            ]
            subprocess.run(install, cwd=worker, check=True, capture_output=True, env=os.environ | {"CFLAGS": "-O0"})
        for name in ("rules.py", "weights.csv"):
            os.rename(name, f"{name}.away")
        ran = subprocess.run([python, "-c", WORKER], cwd=worker, capture_output=True, text=True)
        for name in ("rules.py", "weights.csv"):
            os.rename(f"{name}.away", name)
        fake.counters = json.loads(ran.stdout) if ran.returncode == 0 else {}
        return ran.stderr[-3000:] if ran.returncode else None

    with FakeDataflow(work) as fake:
        options = [
            "--runner=DataflowRunner",
            "--project=p",
            "--region=us-central1",
            f"--temp_location={store.url}/tmp",
            "--no_auth",
        ]
        options.append(f"--dataflow_endpoint=http://localhost:{fake.port}")
        ran = cli("run", "config.yaml", *store.paths, *options)
        assert "console.cloud.google.com/dataflow/jobs/us-central1/j1?project=p" in ran.err
        assert "(1,200 records)" in ran.err and "Wrote" in ran.out
        assert store.files("out/data") == data_files("out")
        graph = beam_runner_api_pb2.Pipeline.FromString((worker / "pipeline.pb").read_bytes())
        assert graph.ByteSize() < 1 << 20
        error = cli("run", "config.yaml", *store.paths, *options, "--overwrite", "--set", "filter=id < 0", status=1).err
        assert "error: the filter keeps nothing" in error


@pytest.mark.parametrize("store", ["gs"], indirect=True)
def test_the_flex_template_launcher(store):
    store.put("config.yaml", f"input: '{store.url}/in [1]'\noutput: {store.url}/out".encode())
    given = {"config": f"{store.url}/config.yaml", "overwrite": "true"}
    assert {
        parameter["name"] for parameter in json.loads((ROOT / "deploy/metadata.json").read_text())["parameters"]
    } == given.keys()
    given |= {"runner": "DataflowRunner", "project": "p", "region": "us-central1", "temp_location": f"{store.url}/tmp"}
    given |= {
        "template_location": f"{store.url}/made/job.json",
        "sdk_container_image": "example/tfrebuild",
        "job_name": "flex",
    }
    given |= {"dataflow_endpoint": "http://localhost:9"}
    subprocess.run(
        [sys.executable, ROOT / "deploy/launch.py", "--no_auth", *(f"--{k}={v}" for k, v in given.items())], check=True
    )
    assert json.loads(store.files("made")["job.json"])["name"] == "flex"
    assert not store.files("out")
