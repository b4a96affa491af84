"""images and map, judged by TensorFlow's decoders and protobuf."""

import copyreg
import io
import os
import struct
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from judges import assert_accounted, column, comparable, example, image, read_split, sequence_example, value, write
from PIL import Image

import tfrebuild


def run(**config):
    output = {"path": "out", "shuffle": False} | config.pop("output", {})
    manifest = tfrebuild.rebuild({"input": "in", "output": output} | config, overwrite=True)
    assert_accounted(manifest)
    return manifest


def saved(picture, kind, **options):
    picture.save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


def stored(name="image"):
    return [
        list(tf.train.Example.FromString(record).features.feature[name].bytes_list.value)
        for record in read_split("out")
    ]


def test_every_kind_of_image_keeps_its_colour():
    red = Image.new("RGB", (40, 30), (200, 20, 20))
    cases = [
        (saved(red, "JPEG"), [200, 20, 20]),
        (saved(red.convert("CMYK"), "JPEG"), [200, 20, 20]),
        (saved(red.quantize(), "PNG"), [200, 20, 20]),
        (saved(red.quantize(), "GIF"), [200, 20, 20]),
        (saved(red, "BMP"), [200, 20, 20]),
        (saved(Image.new("L", (9, 9), 77), "PNG"), [77]),
        (saved(Image.new("RGBA", (9, 9), (0, 0, 0, 0)), "PNG"), [255, 255, 255]),
        (saved(Image.fromarray(np.full((9, 9), 0x4000, np.uint16)), "PNG"), [64]),
    ]
    write("in", [example({"image/encoded": data, "image/height": 1, "image/format": "PNG"}) for data, _ in cases])
    run(images={"image/encoded": {"resize": [8, 12], "format": "jpeg"}})
    for (data,), (_, colour) in zip(stored("image/encoded"), cases, strict=True):
        pixels = tf.io.decode_jpeg(data).numpy()
        assert pixels.shape == (8, 12, len(colour)) and np.abs(pixels - np.array(colour)).max() < 5
    assert set(column("out", "image/height")) == {8} and set(column("out", "image/format")) == {"JPEG"}
    assert set(column("out", "image/width")) == {None}


def test_orientation_max_side_lists_and_sixteen_bits():
    sideways, exif = Image.new("L", (80, 40)), Image.Exif()
    sideways.paste(255, (0, 0, 40, 40))
    exif[0x0112] = 6  # to be turned clockwise, which brings the white half to the top
    small, deep = image(size=(10, 6)), saved(Image.fromarray(np.full((40, 40), 300, np.uint16)), "PNG")
    write("in", [example({"image": [saved(sideways, "JPEG", exif=exif), small, deep], "image/width": [0, 0, 0]})])
    run(images={"image": {"max_side": 20}})
    turned, same, wide = stored()[0]
    pixels = tf.io.decode_jpeg(turned).numpy()
    assert pixels.shape == (20, 10, 1) and pixels[:8].min() > 240 and pixels[12:].max() < 15
    assert same == small and column("out", "image/width") == [[10, 10, 20]]
    assert (tf.io.decode_png(wide, dtype=tf.uint16).numpy() == 300).all()


def test_frames_of_a_sequence_example():
    write("in", [sequence_example({"id": 1}, {"frames": [image(1), image(2)], "t": [1, 2]})])
    run(images={"frames": {"resize": [4, 4], "format": "png"}})
    lists = tf.train.SequenceExample.FromString(read_split("out")[0]).feature_lists.feature_list
    assert [tf.io.decode_png(step.bytes_list.value[0]).shape for step in lists["frames"].feature] == [(4, 4, 3)] * 2
    assert len(lists["t"].feature) == 2


def test_an_image_that_does_not_decode_is_damage():
    write("in", [example(id=n, image=image(n)[: 300 if n == 2 else None]) for n in range(4)])
    with pytest.raises(tfrebuild.DataError, match=r"(?s)record 2.*does not decode.*on_damage"):
        run(images={"image": {"max_side": 8}})
    manifest = run(
        input={"files": "in", "on_damage": "skip"}, images={"image": {"max_side": 8}}, resample={"weight": 2}
    )
    assert column("out", "id") == [0, 0, 1, 1, 3, 3]
    assert (manifest["read"], manifest["dropped"]["damaged"], manifest["damage"][0]["record"]) == (4, 1, 2)


def test_an_image_past_the_pixel_limit_is_refused():
    data = bytearray(image(kind="PNG"))
    data[16:24] = struct.pack(">II", 50_000, 50_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    write("in", [example(image=bytes(data))])
    with pytest.raises(tfrebuild.DataError, match=r"record 0.*limit of 89,000,000 pixels"):
        run(images={"image": {"max_side": 8}})


def test_map_gets_what_records_gives_once_for_each_kept_record():
    tensor = tf.io.serialize_tensor(np.eye(2, dtype=np.float32)).numpy()
    records = [
        sequence_example(
            {"id": n, "text": "é", "raw": bytes([n, 1]), "t": tensor, "some": [1.5, 2.5] if n else None},
            {"s": [[1, n], [2]]},
        )
        for n in range(6)
    ]
    write("in", records)
    schema, seen = {"features": {"raw": {"as": "uint8"}, "t": {"as": "tensor"}}}, {}

    def look(record):
        assert record["id"] not in seen
        seen[record["id"]] = repr(record)
        return record

    run(schema=schema, map=look, resample={"weight": "3 * (id % 2 == 0)"})
    assert seen == {
        record["id"]: repr(record) for record in tfrebuild.records("in", schema=schema) if record["id"] % 2 == 0
    }
    assert list(map(comparable, read_split("out"))) == [comparable(record) for record in records[::2] for _ in range(3)]


def test_the_schema_is_what_the_results_are():
    write("in", [example(id=n, text="a b", gone=1) for n in range(3)])
    edit = lambda r: {"id": str(r["id"]), "words": r["text"].split(), "ok": r["id"] > 0, "pairs": [[1, 2], [3]]}  # noqa: E731
    run(map=edit, columns={"rename": {"ok": "fine"}}, output={"format": "parquet"})
    assert pq.read_table("out/data").to_pylist()[1] == {
        "id": "1",
        "words": ["a", "b"],
        "fine": 1,
        "pairs": [[1, 2], [3]],
    }


@pytest.mark.parametrize("records", [2, 200])
def test_results_that_disagree_name_both_records(records):
    write("in", [example(id=n) for n in range(records)])
    with pytest.raises(tfrebuild.DataError, match=r"an integer for .*record 0.* and text or bytes for .*record 1\b"):
        run(map=lambda record: {"x": "one" if record["id"] == 1 else 1})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda r: None, "empty list drops it"),
        (lambda r: 1 / 0, "ZeroDivisionError"),
        (lambda r: {"x": 2**70}, "cannot hold"),
    ],
)
def test_a_function_that_fails_names_the_record(function, message):
    write("in", [example(id=0)])
    with pytest.raises(tfrebuild.DataError, match=f"(?s)record 0.*{message}"):
        run(map=function)


def test_a_slow_function_moves_to_processes():
    write("in", [example(id=n) for n in range(64)])
    Path("slow.py").write_text("import os, time\ndef f(r):\n    time.sleep(0.08)\n    return r | {'pid': os.getpid()}")
    tfrebuild.rebuild({"input": "in", "map": {"python": "slow.py:f"}, "output": "out"}, workers=2)
    pids = Counter(value(record, "pid") for record in read_split("out"))
    assert pids.total() == 64 and pids[os.getpid()] < 32 and len(pids) > 1


def test_an_error_keeps_its_message_where_chained_exceptions_are_pickled(monkeypatch):
    from tblib.pickling_support import pickle_exception

    monkeypatch.setitem(copyreg.dispatch_table, tfrebuild.DataError, pickle_exception)
    write("in", [example(id=n) for n in range(200)])
    with pytest.raises(tfrebuild.DataError, match="differ in type"):
        run(map=lambda record: {"x": "one" if record["id"] == 1 else 1})
