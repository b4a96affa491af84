"""Fixtures that give a test a place in an emulated bucket."""

import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import boto3
import pytest
from emulators import ACCESS_KEY, SECRET_KEY, Proxy, emulator
from google.cloud import storage
from runner_job import write_job

KEYS = [f"--s3_access_key_id={ACCESS_KEY}", f"--s3_secret_access_key={SECRET_KEY}"]


@dataclass
class Store:
    """A fresh prefix in a bucket, reached with the store's own client."""

    scheme: str
    client: object
    proxy: Proxy
    options: list
    prefix: str
    bucket: str = "bucket"

    @property
    def url(self):
        return f"{self.scheme}://{self.bucket}/{self.prefix}"

    def put(self, name, data):
        if self.scheme == "gs":
            self.client.bucket(self.bucket).blob(f"{self.prefix}/{name}").upload_from_string(data)
        else:
            self.client.put_object(Bucket=self.bucket, Key=f"{self.prefix}/{name}", Body=data)

    def put_input(self):
        for path in Path("in").iterdir():
            self.put(f"in [1]/{path.name}", path.read_bytes())

    def files(self, folder):
        prefix = f"{self.prefix}/{folder}/"
        if self.scheme == "gs":
            return {
                blob.name.removeprefix(prefix): blob.download_as_bytes()
                for blob in self.client.list_blobs(self.client.bucket(self.bucket, user_project="p"), prefix=prefix)
            }
        keys = [
            item["Key"] for item in self.client.list_objects_v2(Bucket=self.bucket, Prefix=prefix).get("Contents", [])
        ]
        return {
            key.removeprefix(prefix): self.client.get_object(Bucket=self.bucket, Key=key)["Body"].read() for key in keys
        }

    @property
    def paths(self):
        return ["--set", f"input={self.url}/in [1]", "--set", f"output.path={self.url}/out", *self.options]


@pytest.fixture(scope="session")
def emulators(tmp_path_factory):
    """Each scheme's port, and a client that goes around the proxy."""
    with emulator("gs", tmp_path_factory.mktemp("gs")) as gs, emulator("s3", tmp_path_factory.mktemp("s3")) as s3:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{gs}")
            google = storage.Client(project="p")
        keys = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY}
        amazon = boto3.client("s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{s3}", **keys)
        for name in ("bucket", "public", "paid"):
            amazon.create_bucket(Bucket=name)
            if name != "bucket":
                google.create_bucket(name)
        yield {"gs": (gs, google), "s3": (s3, amazon)}


@pytest.fixture
def empty_stores(emulators, monkeypatch):
    """By scheme. This machine's own credentials are out of sight."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, "absent")
    with Proxy("gs", emulators["gs"][0]) as gs, Proxy("s3", emulators["s3"][0]) as s3:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{gs.port}")
        options = [f"--s3_endpoint_url=http://127.0.0.1:{s3.port}", "--s3_region_name", "us-east-1", *KEYS]
        yield {
            "gs": Store("gs", emulators["gs"][1], gs, [], uuid.uuid4().hex),
            "s3": Store("s3", emulators["s3"][1], s3, options, uuid.uuid4().hex),
        }


@pytest.fixture(params=["gs", "s3"])
def store(request, empty_stores, cli):
    """Holds the input of a job whose local result is in `out`."""
    write_job()
    cli("run", "config.yaml")
    empty_stores[request.param].put_input()
    return empty_stores[request.param]


@pytest.fixture
def time_zone(monkeypatch):
    def move(zone):
        monkeypatch.setenv("TZ", zone)
        time.tzset()

    yield move
    monkeypatch.undo()
    time.tzset()


TODAY = time.gmtime().tm_yday


IN_SUMMER_TIME = f"CET-1CEST,J{(TODAY - 20) % 365 + 1},J{(TODAY + 20) % 365 + 1}"
