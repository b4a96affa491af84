"""Real engines and a real object store. `make test-clusters` runs these in a network of their own."""

import gzip
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import boto3
import pytest
from conftest import ROOT
from emulators import ACCESS_KEY, SECRET_KEY, free_port, is_listening
from judges import data_files, example, manifest_of, write
from processes import finish, start, wait_for

from tfrebuild.core.engine.passes.table_input import LARGE_BYTES

pytestmark = pytest.mark.clusters
BUILD = ROOT / "build/clusters"
KEYS = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY, "AWS_DEFAULT_REGION": "us-east-1"}
WORKER_POOL = """
import sys, time
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer as Pool
_, server = Pool.start(use_process=True, port=int(sys.argv[1]))
server.wait_for_termination()
"""
# Its workers must be sent both this file and the module that it imports.
EDITS = """
import os, signal
from scaling import FACTOR

def scale(record):
    if record["id"] == 3777 and "ORDERS" in os.environ:
        for order in os.listdir(os.environ["ORDERS"]):
            if order == "raise":
                raise ValueError("no good")
            os.unlink(os.path.join(os.environ["ORDERS"], order))
            os.kill(os.getpid(), signal.SIGKILL)
    return record | {"price": record["price"] * FACTOR}
"""
PLAIN = {"filter": "id % 7 != 0", "resample": {"key": "label", "balance": "equal"}}
RAW = {"input": "raw", "join": {"table": "s3://source/large.csv.gz", "key": "id", "columns": ["day"]}, **PLAIN}
STEPS = {
    "steps": [
        {"map": {"python": "edits.py:scale"}},
        {"dedupe": {"near": "text", "threshold": 0.8, "ngram": 3}},
        {"join": {"table": "sizes.csv", "key": "label"}},
        {"split": {"fractions": {"train": 0.8, "test": 0.2}, "group": "user"}},
        {"group": {"by": "user", "order": "id"}},
    ]
}


@contextmanager
def server(command, folder, port=None, **environment):
    """It runs in a folder of its own, and ends with all that it started."""
    folder.mkdir(exist_ok=True)
    # The launcher's folder is hidden behind an empty one, so that no worker can fall back on the user's files.
    hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', folder.parent / "launcher"]
    (folder.parent / "launcher").mkdir(exist_ok=True)
    own = {"TMPDIR": str(folder), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with open(folder / "log", "w") as log:
        process = subprocess.Popen(
            [*hiding, *map(str, command)],
            cwd=folder,
            env=os.environ | own | KEYS | environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        wait_for(lambda: not port or is_listening(port) or process.poll() is not None)
        assert process.poll() is None, (folder / "log").read_text()
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, "the engines listen on every interface, so run these tests by `make test-clusters`"
    return tmp_path_factory.mktemp("clusters")


@pytest.fixture(scope="module")
def minio(home):
    port = free_port()
    command = [BUILD / "minio/bin/minio", "server", "data", f"--address=127.0.0.1:{port}"]
    settings = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY, "MINIO_UPDATE": "off"}
    with server(command, home / "minio", port, **settings, MINIO_BROWSER="off", HOME=str(home / "minio")):
        keys = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY}
        client = boto3.client("s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{port}", **keys)
        for bucket in ("source", "target"):
            client.create_bucket(Bucket=bucket)
        yield client


@pytest.fixture(scope="module")
def inputs(home, minio):
    draw, folder = random.Random(0), home / "launcher"
    texts = [[f"w{draw.randrange(9999)}" for _ in range(40)] for _ in range(5000)]
    for shard in range(3):
        records = [
            example(id=n, user=n * n % 701, label=n * n % 5, price=n / 8, text=" ".join([*texts[n % 5000], f"v{n}"]))
            for n in range(shard * 2000, shard * 2000 + 2000)
        ]
        write(f"{folder}/in/part{shard}", records, "GZIP" * (shard == 1))
        minio.upload_file(f"{folder}/in/part{shard}", "source", f"in/part{shard}")
    (folder / "raw").mkdir()
    (folder / "raw/rows.csv").write_text("id,label\n" + "".join(f"{n},{n * n % 5}\n" for n in range(6000)))
    minio.upload_file(f"{folder}/raw/rows.csv", "source", "raw/rows.csv")
    # Its unused column makes it too large for a worker to hold.
    table = "id,day,unused\n" + "".join(f"{n},2030-01-{1 + n % 28:02d},{'x' * 4000}\n" for n in range(9000))
    assert len(table) > LARGE_BYTES
    minio.put_object(Bucket="source", Key="large.csv.gz", Body=gzip.compress(table.encode(), 1))
    (folder / "edits.py").write_text(EDITS)
    (folder / "scaling.py").write_text("FACTOR = 2")
    (folder / "sizes.csv").write_text("label,size\n0,5\n1,6\n4,7\n")
    return folder


@pytest.fixture(autouse=True)
def at_the_launcher(in_tmp_path, inputs, monkeypatch):
    monkeypatch.chdir(inputs)
    for name, value in (KEYS | {"SPARK_LOCAL_IP": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def orders(home):
    (home / "orders").mkdir()
    return home / "orders"


def jar_option(engine):
    return f"--{engine}_job_server_jar={BUILD / engine / 'job-server.jar'}"


@pytest.fixture(scope="module", params=["flink", "spark", "dask"])
def engine(request, home, orders):
    """The options for two workers that are processes of their own, and share nothing but the bucket."""
    name, port = request.param, free_port()
    with ExitStack() as stack:
        if name == "dask":
            dask, local = [sys.executable, "-m", "dask"], ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
            stack.enter_context(server([*dask, "scheduler", *local, f"--port={port}"], home / "scheduler", port))
            for number in range(2):
                command = [*dask, "worker", f"127.0.0.1:{port}", *local, "--nthreads=1"]
                stack.enter_context(server(command, home / f"worker{number}", ORDERS=str(orders)))
            yield ["--runner=DaskRunner", f"--dask_client_address=127.0.0.1:{port}"]
            return
        stack.enter_context(server([sys.executable, "-c", WORKER_POOL, port], home / name, port, ORDERS=str(orders)))
        workers = ["--environment_type=EXTERNAL", f"--environment_config=localhost:{port}", "--workers=2"]
        workers.append("--sdk_worker_parallelism=2")
        yield [f"--runner={name.title()}Runner", jar_option(name), *workers]


class Job:
    def __init__(self, minio, config):
        self.minio, self.name = minio, uuid.uuid4().hex
        config = {"input": "in", **config, "output": {"path": "out", "shards": 3}}
        Path("config.yaml").write_text(json.dumps(config))
        endpoint = f"--s3_endpoint_url={minio.meta.endpoint_url}"
        finish(start("run", "config.yaml", "--overwrite", endpoint))
        self.arguments = ["run", "config.yaml", "--set", f"input=s3://source/{config['input']}"]
        self.arguments += ["--set", f"output.path=s3://target/{self.name}", endpoint]

    def files(self):
        listed = self.minio.list_objects_v2(Bucket="target", Prefix=f"{self.name}/").get("Contents", ())
        return {
            each["Key"].partition("/")[2]: self.minio.get_object(Bucket="target", Key=each["Key"])["Body"].read()
            for each in listed
        }

    def require_local_bytes(self):
        files, local = self.files(), manifest_of("out")
        assert files.keys() == {str(path.relative_to("out")) for path in Path("out").rglob("*") if path.is_file()}
        assert {name[5:]: data for name, data in files.items() if name.startswith("data/")} == data_files("out")
        manifest = json.loads(files["manifest.json"])
        assert all(manifest[key] == local[key] for key in ("splits", "dropped", "steps", "schema"))


def test_a_raw_input_and_a_large_table(minio, engine):
    job = Job(minio, RAW)
    said = finish(start(*job.arguments, *engine))
    job.require_local_bytes()
    assert "Wrote" in said and "Traceback" not in said and "WARNING" not in said and "no effect" not in said


def test_parts_groups_and_near_duplicates_outlive_a_worker(minio, engine, orders):
    job = Job(minio, STEPS)
    assert manifest_of("out")["dropped"]["near_duplicate"] == 1000
    (orders / "kill").touch()
    finish(start(*job.arguments, *engine))
    job.require_local_bytes()
    assert not os.listdir(orders)


def test_an_error_on_a_worker_comes_with_its_cause(minio, engine, orders):
    job = Job(minio, {"map": {"python": "edits.py:scale"}})
    (orders / "raise").touch()
    try:
        said = finish(start(*job.arguments, *engine), status=1)
    finally:
        (orders / "raise").unlink()
    assert "part1, record 1777" in said and "ValueError: no good" in said and "\tat " not in said
    assert "manifest.json" not in job.files()


@pytest.mark.parametrize("name", ["flink", "spark"])
def test_the_shortest_command_and_its_interruption(minio, name):
    """The engine and its workers start with the command, and end with it."""
    Job(minio, PLAIN)
    command = ["run", "config.yaml", "--set", "output.path=engine", f"--runner={name.title()}Runner", jar_option(name)]
    shutil.rmtree("engine", ignore_errors=True)
    process = start(*command)
    assert any("Ctrl-C cancels" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    finish(process, status=130)
    servers = subprocess.run(["ss", "--listening", "--tcp", "--processes"], capture_output=True, text=True, check=True)
    assert "java" not in servers.stdout and not os.path.exists("engine")
    said = finish(start(*command))
    assert data_files("engine") == data_files("out") and "Traceback" not in said and "WARNING" not in said


@pytest.mark.parametrize("may_list", [False, True])
def test_minio_with_a_narrow_policy(minio, monkeypatch, may_list):
    allowed = [{"Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::source/in/*"]}]
    listing = {"Action": ["s3:ListBucket"], "Resource": ["arn:aws:s3:::source"]}
    allowed += [listing | {"Condition": {"StringLike": {"s3:prefix": ["in/*"]}}}] * may_list
    statements = [each | {"Effect": "Allow", "Principal": {"AWS": ["*"]}} for each in allowed]
    minio.put_bucket_policy(Bucket="source", Policy=json.dumps({"Version": "2012-10-17", "Statement": statements}))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "absent")
    endpoint = f"--s3_endpoint_url={minio.meta.endpoint_url}"
    assert "2,000" in finish(start("inspect", "s3://source/in/part0", endpoint))
    said = finish(start("inspect", "s3://source/in", endpoint), status=0 if may_list else 1)
    assert ("6,000" if may_list else "AccessDenied") in said
