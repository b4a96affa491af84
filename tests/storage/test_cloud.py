"""gs:// and s3://, against fakes on loopback."""

import json
import os
import random
import shutil
import socket
import threading
import time
from dataclasses import replace

import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from cache_jobs import clean_beside_a_run, write_jobs
from emulators import free_port
from judges import data_files, example, frames
from stores import IN_SUMMER_TIME, KEYS, empty_stores, emulators, store, time_zone  # noqa: F401  # noqa: F401

from tfrebuild.core.outputs import commit
from tfrebuild.storage import gcs, remote, s3
from tfrebuild.storage.remote import BeamStorage
from tfrebuild.transforms import commit as committing


@pytest.fixture
def scans(monkeypatch):
    from tfrebuild.core.engine.scan.unit_scanner import UnitScanner

    begun, start = [], UnitScanner.__init__
    monkeypatch.setattr(UnitScanner, "__init__", lambda *given, **more: begun.append(1) or start(*given, **more))
    return begun


def storage_of(store):
    return BeamStorage(PipelineOptions(store.options))


def test_a_rebuild_equals_the_local_one_despite_errors(cli, store, tune):
    tune(unit_bytes=15_000)
    store.proxy.flaky = True
    cli("run", "config.yaml", *store.paths)
    store.proxy.flaky = False
    assert store.files("out/data") == data_files("out")
    assert {name.split("/")[0] for name in store.files("out")} == set(os.listdir("out"))
    assert store.proxy.dropped and set(store.proxy.refused) == set(store.proxy.seen) >= {"GET", "DELETE"}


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


def test_objects_are_known_by_their_version(cli, store, time_zone):
    run = ["run", "config.yaml", *store.paths, "--if-changed"]
    time_zone(IN_SUMMER_TIME)
    cli(*run)
    time_zone("UTC0")
    assert "up to date" in cli(*run).out
    manifest = json.loads(store.files("out")["manifest.json"])
    assert all(abs(entry["modified"] / 1e9 - time.time()) < 600 for entry in manifest["inputs"])

    def with_inputs(change):
        store.put("out/manifest.json", json.dumps(manifest | {"inputs": [*map(change, manifest["inputs"])]}).encode())
        return cli(*run, "--dry_run")

    assert "inputs were changed" in with_inputs(lambda entry: entry | {"version": "1"}).err


def test_an_object_replaced_within_the_second_stops_the_run(cli, store, monkeypatch):
    first, second = (frames([example(id=n)]) for n in (1, 2))
    store.put("one/part", first)
    monkeypatch.setattr({"gs": gcs, "s3": s3}[store.scheme], "nanoseconds", lambda _: 0)
    monkeypatch.setattr(committing, "commit", lambda *given: store.put("one/part", second) or commit.commit(*given))
    error = cli("convert", f"{store.url}/one", "--to", "copy", *store.options, status=1).err
    assert "changed while it was being read" in error


def test_a_misspelt_bucket_is_found_before_any_work(cli, store, scans):
    error = cli("convert", "in", "--to", f"{store.scheme}://buckte/out", *store.options, status=2).err
    assert "there is no bucket 'buckte'" in error and not scans
    assert "no bucket 'buckte'" in cli("inspect", f"{store.scheme}://buckte/in", *store.options, status=2).err
    cli("inspect", "in")
    assert scans


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_s3_without_credentials(cli, store, scans):
    public, options = replace(store, bucket="public"), [each for each in store.options if each not in KEYS]
    public.put_input()
    assert "lack of AWS credentials" in cli("inspect", f"{store.url}/in [1]", *options, status=1).err
    assert len(store.proxy.log) <= 3  # nothing is tried again
    assert "lack of AWS credentials" in cli("convert", "in", "--to", f"{public.url}/out", *options, status=1).err
    wrong = [*options, "--s3_access_key_id=x", "--s3_secret_access_key=y"]
    assert "InvalidAccessKeyId" in cli("inspect", f"{store.url}/in [1]", *wrong, status=1).err
    assert not scans
    assert cli("inspect", f"{public.url}/in [1]", "--json", *options).json["records"] == 1200


def test_requester_pays(cli, store):
    paid = replace(store, bucket="paid")
    paid.put_input()
    assert "needs --requester_pays" in cli("run", "config.yaml", *paid.paths, status=1).err
    ran = cli("run", "config.yaml", *paid.paths, "--requester_pays", *["--project=p"] * (store.scheme == "gs"))
    assert paid.files("out/data") == data_files("out") and "no effect" not in ran.err


@pytest.mark.parametrize("scheme", ["gs", "s3"])
@pytest.mark.parametrize("silent", [False, True])
def test_a_wrong_endpoint_gets_little_patience(cli, monkeypatch, scheme, silent):
    assert remote._PATIENCE_AT_FIRST + s3.LOOK_SECONDS <= 15
    monkeypatch.setattr(remote, "_PATIENCE_AT_FIRST", 0.3)
    monkeypatch.setattr(s3, "LOOK_SECONDS", 0.2)
    monkeypatch.setitem(gcs._LOOK, "timeout", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        endpoint = f"http://127.0.0.1:{listener.getsockname()[1] if silent else free_port()}"
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", endpoint)
        options = [f"--s3_endpoint_url={endpoint}", *KEYS] * (scheme == "s3")
        error = cli("inspect", f"{scheme}://bucket/in", *options, status=1).err
    assert "does not answer" in error and f" {endpoint}." in error.splitlines()[1]


@pytest.mark.parametrize("scheme", ["gs", "s3"])
def test_a_large_object_goes_up_in_parts_and_comes_down_as_needed(cli, empty_stores, scheme, monkeypatch):
    store, data = empty_stores[scheme], frames([example(id=n, pad=bytes([n]) * 200_000) for n in range(100)])
    storage, path = storage_of(store), f"{store.url}/big/part"
    monkeypatch.setattr("tempfile.tempdir", "/absent")  # nothing is spooled
    with pytest.raises(ZeroDivisionError), storage.create(path) as file:
        file.write(data)
        raise ZeroDivisionError
    assert not store.files("big")
    store.proxy.flaky = True
    with storage.create(path) as file:
        for start in range(0, len(data), 3_000_000):
            file.write(data[start : start + 3_000_000])
    store.proxy.flaky = False
    assert store.files("big") == {"part": data} and "PUT" in store.proxy.refused
    monkeypatch.setattr("tempfile.tempdir", None)

    store.proxy.log.clear()
    reader, chance = storage.open(path), random.Random(0)
    for start in (*chance.sample(range(len(data)), 5), len(data) - 3, len(data), len(data) + 9):
        reader.seek(start)
        assert reader.read(10) + reader.read(1000) == data[start : start + 1010]
    assert sum(size for *_, size in store.proxy.log) < 400_000
    reader.seek(0)
    assert b"".join(iter(lambda: reader.read(20_000), b"")) == data and len(store.proxy.log) < 45
    store.proxy.log.clear()
    cli("head", f"{store.url}/big", "-n", "1", *store.options)
    assert sum(size for *_, size in store.proxy.log) < 5 << 20


def meeting(proxy, wanted, parties):
    """Holds the first such requests until all of them are under way. The list says whether they met."""
    barrier, met, tickets = threading.Barrier(parties, timeout=20), [], iter(range(parties))

    def wait(request):
        if wanted(request) and next(tickets, None) is not None:
            met.append(barrier.wait())

    proxy.before = wait
    return met


def test_shards_are_moved_and_sniffed_side_by_side(cli, store):
    met = meeting(store.proxy, lambda r: "rewriteTo" in r.path or "x-amz-copy-source" in r.headers, 20)
    cli("convert", "in", "--to", f"{store.url}/out", "--set", "output.shards=20", *store.options)
    assert len(met) == 20
    met = meeting(store.proxy, lambda r: r.headers.get("Range") == "bytes=0-1023", 20)
    cli("head", f"{store.url}/out/data", *store.options)
    assert len(met) == 20


@pytest.mark.parametrize("scheme", ["gs", "s3"])
def test_a_long_listing_goes_by_folder(empty_stores, scheme, monkeypatch):
    store, names = empty_stores[scheme], ["a/1", "a/deep/2", "b/3", "c/4", "top"]
    for name in (*names, "_hidden/5", "b/"):
        store.put(name, b"x")
    monkeypatch.setattr(remote, "_PAGE", 3)
    met = meeting(
        store.proxy,
        lambda request: any(
            f"%2F{name}%2F" in request.path or f"/{name}/" in request.path.partition("?")[2] for name in "abc"
        ),
        3,
    )
    found = storage_of(store).walk(store.url, lambda folder: not folder.endswith("_hidden"))
    assert sorted(file.path for file in found) == [f"{store.url}/{name}" for name in names] and len(met) == 3
    assert not any("_hidden" in path for _, path, _ in store.proxy.log)


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_s3_with_a_narrow_policy(cli, store):
    folder = f"{store.url}/in [1]"
    store.proxy.listable = f"{store.prefix}/in [1]/"
    assert cli("inspect", folder, "--json", *store.options).json["records"] == 1200
    store.proxy.listable = None
    assert cli("inspect", f"{folder}/part0", "--json", *store.options).json["records"] == 400
    assert "AccessDenied" in cli("inspect", folder, *store.options, status=1).err


def test_the_answer_to_the_end_of_an_upload_is_lost(empty_stores):
    store, lost = empty_stores["s3"], []
    store.proxy.fails = lambda r: r.command == "POST" and "uploadId" in r.path and not lost and not lost.append(r)
    with storage_of(store).create(f"{store.url}/big/part") as file:
        file.write(bytes(16 << 20))
    assert lost and len(store.files("big")["part"]) == 16 << 20


def test_a_listing_goes_on_from_the_page_that_failed(empty_stores, monkeypatch):
    store, requests = empty_stores["s3"], []
    for name in "abcde":
        store.put(name, b"x")
    storage = storage_of(store)
    events = storage._store(store.url)._looking.meta.events
    events.register("before-parameter-build.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=2))
    store.proxy.fails = lambda request: requests.append(request.path) or len(requests) % 2 == 0
    assert len(list(storage.walk(store.url))) == 5 and len(requests) == 5


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_the_uploads_of_a_killed_run_are_dropped(cli, store):
    for name in ("out/_tfrebuild/dead/attempts/0", "out/_tfrebuild/parts/1.part", "other/file"):
        store.client.create_multipart_upload(Bucket="bucket", Key=f"{store.prefix}/{name}")
    cli("run", "config.yaml", *store.paths)
    left = store.client.list_multipart_uploads(Bucket="bucket", Prefix=store.prefix)["Uploads"]
    assert [each["Key"] for each in left] == [f"{store.prefix}/other/file"]


def test_cleaning_a_cache_in_a_bucket_beside_a_run(cli, store):
    shutil.rmtree("in")
    write_jobs(f"{store.url}/cache")
    clean_beside_a_run(cli, *store.options)
    assert len(store.files("cache")) == 1
