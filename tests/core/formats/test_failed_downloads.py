"""What an unfinished or refused download leaves never passes for records."""

import gzip
import io
import zipfile
from pathlib import Path

import jobs
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from judges import image, manifest_of

import tfrebuild

ROWS = [{"id": n, "text": f"row {n * 7919 % 1000}"} for n in range(200)]
CSV = b"id,text\n" + "".join(f"{row['id']},{row['text']}\n" for row in ROWS).encode()


def arrow_stream():
    table = pa.table({"id": range(200), "twice": range(0, 400, 2)})
    with pa.ipc.new_stream(stored := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, 50)
    return stored.getvalue()


@pytest.mark.parametrize("share", [0.4, 0.61, 0.9])
@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("a.csv", CSV, ROWS),
        ("a.csv.gz", gzip.compress(CSV), ROWS),
        ("a.txt", CSV, [{"text": line} for line in CSV.decode().splitlines()]),
        ("a.arrow", arrow_stream(), [{"id": n, "twice": 2 * n} for n in range(200)]),
    ],
    ids=["csv", "gzip", "text", "arrow"],
)
def test_only_true_rows_are_kept_before_a_tail_of_zeros(name, content, rows, share):
    Path(name).write_bytes(content[: int(len(content) * share)] + bytes(len(content)))
    with pytest.raises(tfrebuild.DataError):
        jobs.run(name)
    kept = jobs.run({"files": name, "on_damage": "skip"})["train"]
    assert kept
    assert kept == rows[: len(kept)]
    assert not manifest_of("out")["damaged_count_is_exact"]


def test_a_whole_stream_may_end_in_zeros_and_be_padded_with_them():
    Path("a.csv.gz").write_bytes(gzip.compress(CSV) + gzip.compress(b"") + bytes(300_000))
    assert jobs.run("a.csv.gz")["train"] == ROWS


def test_an_empty_file_is_no_file_without_rows():
    Path("in").mkdir()
    pq.write_table(pa.Table.from_pylist(ROWS), "in/a.parquet")
    Path("in/b.parquet").touch()
    Path("a.csv.gz").write_bytes(gzip.compress(CSV))
    Path("b.csv.gz").touch()
    for source in ("in", "*.csv.gz"):
        with pytest.raises(tfrebuild.DataError, match=r"b\.(parquet|csv).* truncated"):
            jobs.run(source)


def test_a_servers_answer_is_no_record():
    jobs.write_rows("in/a.jsonl", ROWS)
    jobs.write_rows("in/b.jsonl", [{"error": "Invalid username or password."}])
    with pytest.raises(tfrebuild.DataError, match="only an error message"):
        jobs.run("in")


@pytest.mark.parametrize(
    "content", [b"", b"404: Not Found", b"<!DOCTYPE html><p>Not found", b"version https://git-lfs.github.com/spec"]
)
def test_nor_is_it_an_image(content):
    Path("in/cat").mkdir(parents=True)
    Path("in/cat/a.jpg").write_bytes(image())
    Path("in/cat/b.jpg").write_bytes(content)
    with pytest.raises(tfrebuild.DataError, match=r"b\.jpg is "):
        tfrebuild.rebuild({"input": "in", "output": "out"})
    assert tfrebuild.rebuild({"input": "in", "filter": "decodes(image)", "output": "out"})["dropped"]["filter"] == 1


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_joined_tables_give_the_rows_of_both(mark):
    Path("a.csv").write_bytes((mark + CSV) * 2)
    assert jobs.run("a.csv")["train"] == ROWS * 2


def test_joined_archives_are_refused():
    with zipfile.ZipFile(stored := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", CSV)
    Path("a.zip").write_bytes(stored.getvalue() * 2)
    with pytest.raises(tfrebuild.DataError, match="several zip archives"):
        jobs.run("a.zip")


@pytest.mark.parametrize("header", ["answer,question", "Question,Answer"])
def test_joined_tables_must_have_one_header(header):
    Path("a.csv").write_text(f"question,answer\nwho,you\n{header}\nnow,when\n")
    with pytest.raises(tfrebuild.DataError, match="line 3: this is the header again"):
        jobs.run({"files": "a.csv", "header": True})


def test_among_text_a_line_like_the_header_may_be_a_row():
    Path("a.csv").write_text("source,target\ncause,effect\nsource,target\n")
    with pytest.raises(tfrebuild.DataError, match="a later line equals the header"):
        jobs.run("a.csv")
    assert jobs.values(jobs.run({"files": "a.csv", "header": ["source", "target"]})["train"], "source") == [
        "cause",
        "source",
    ]


def test_an_array_beside_its_lines_may_be_a_copy():
    jobs.write_rows("in/a.jsonl", [{"id": 1}])
    Path("in/a.json").write_text('[{"id": 1}]')
    with pytest.raises(tfrebuild.DataError, match="two copies"):
        jobs.run("in")
