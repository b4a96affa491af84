"""`decode=True` gives the pixels and the samples that were encoded."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import tensorflow as tf
from judges import example, write
from numpy.testing import assert_array_equal
from PIL import Image

import tfrebuild

RANDOM = np.random.default_rng(0)
COLOUR = RANDOM.integers(0, 256, (4, 6, 3), np.uint8)
GREY = RANDOM.integers(0, 256, (5, 3, 1), np.uint8)
DEPTH = RANDOM.integers(0, 2**16, (2, 2, 1), np.uint16)
SOUND = RANDOM.uniform(-1, 1, (7, 2)).astype(np.float32)
EXPECTED = [
    {"photo": COLOUR, "gt": COLOUR[..., :1] % 4, "depth": DEPTH, "sound": SOUND, "parts": [GREY, GREY[:2]]},
    {"photo": GREY.repeat(3, axis=2), "gt": GREY % 4, "depth": DEPTH, "sound": SOUND[:3], "parts": [GREY]},
]


def encoded(pixels, palette=False, kind="PNG"):
    image = Image.fromarray(pixels.squeeze())
    if palette:
        image.putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0, 0, 0, 200])
    image.save(stored := io.BytesIO(), kind)
    return stored.getvalue()


def wav(samples):
    soundfile.write(stored := io.BytesIO(), samples, 8000, "FLOAT", format="WAV")
    return stored.getvalue()


def padded(arrays, value=0):
    result = np.full((len(arrays), *np.max([each.shape for each in arrays], axis=0)), value, arrays[0].dtype)
    for number, each in enumerate(arrays):
        result[(number, *map(slice, each.shape))] = each
    return result


@pytest.fixture(params=["tfrecord", "parquet"])
def stored(request):
    rows = [
        {
            "photo": photo,
            "gt": encoded(row["gt"], palette=True),
            "depth": encoded(DEPTH),
            "sound": wav(row["sound"]),
            "parts": list(map(encoded, row["parts"])),
        }
        for row, photo in zip(EXPECTED, [encoded(COLOUR, kind="BMP"), encoded(GREY)], strict=True)
    ]
    if request.param == "tfrecord":
        write("in", [example(**row) for row in rows])
    else:
        pq.write_table(pa.Table.from_pylist([row | {"gt": {"bytes": row["gt"], "path": None}} for row in rows]), "in")
    return "in"


def test_single_records(stored):
    for records in (
        tfrebuild.records(stored, decode=True),
        tfrebuild.read_arrow(stored, decode=True).read_all().to_pylist(),
        tfrebuild.load(stored, decode=True, ragged=True),
    ):
        for record, expected in zip(records, EXPECTED, strict=True):
            parts = record.pop("parts")
            for found, part in zip(
                parts.to_list() if hasattr(parts, "to_list") else parts, expected["parts"], strict=True
            ):
                assert_array_equal(found, part)
            assert record.keys() == expected.keys() - {"parts"}
            for name, value in record.items():
                assert_array_equal(value, expected[name], strict=not isinstance(value, list))


def test_batches(stored):
    torch = pytest.importorskip("torch")
    from tfrebuild.torch import RecordDataset, RecordStream, collate

    options = {"pad": {"gt": 255}, "lengths": True}
    dataset = tfrebuild.load(stored, decode=True, batch_size=2, **options)
    assert dataset.element_spec["photo"].shape.as_list() == [None, None, None, 3]
    by_column = RecordDataset(stored, decode=True).__getitems__([0, 1])
    for batch in (
        next(iter(dataset)),
        collate(by_column, **options),
        collate(list(RecordStream(stored, decode=True)), **options),
    ):
        for name in ("photo", "gt", "depth", "sound"):
            expected = padded([row[name] for row in EXPECTED], 255 if name == "gt" else 0)
            assert_array_equal(batch[name].numpy(), expected, strict=True)
        assert_array_equal(batch["parts"], padded([padded(row["parts"]) for row in EXPECTED]))
        assert (batch["sound_length"].numpy().tolist(), batch["parts_length"].numpy().tolist()) == ([7, 3], [2, 1])
    assert torch.is_tensor(batch["photo"])
    ragged = next(iter(tfrebuild.load(stored, decode=True, batch_size=2, ragged=True)))
    for name in ("photo", "sound"):
        assert ragged[name].to_list() == [row[name].tolist() for row in EXPECTED]


def test_nothing_is_lost_or_made_up():
    write("late", [example(image=encoded(GREY))] * 64 + [example(image=encoded(COLOUR))])
    with pytest.raises(tfrebuild.DataError, match="'image': 'rgb'"):
        list(tfrebuild.records("late", decode=True))
    assert {record["image"].shape[2] for record in tfrebuild.records("late", decode={"image": "rgb"})} == {3}
    write("broken", [example(image=encoded(COLOUR)), example(image=encoded(COLOUR)[:60])])
    with pytest.raises(tfrebuild.DataError, match="does not decode"):
        list(tfrebuild.records("broken", decode=True))
    assert len(list(tfrebuild.records("broken", decode=True, filter="decodes(`image`)"))) == 1
    write("absent", [example(image=encoded(COLOUR), id=0), example(id=1)])
    assert list(tfrebuild.records("absent", decode=True))[1] == {"id": 1, "image": None}
    with pytest.raises(tf.errors.OpError, match="a record lacks"):
        list(tfrebuild.load("absent", decode=True, batch_size=2))
    assert (next(iter(tfrebuild.load("absent", decode=True, batch_size=2, fill=7)))["image"].numpy()[1] == 7).all()
    pytest.importorskip("torch")
    from tfrebuild.torch import RecordStream, collate

    with pytest.raises(tfrebuild.DataError, match="a record lacks"):
        collate(list(RecordStream("absent", decode=True)))


def sound_in(kind, rate=8000):
    soundfile.write(stored := io.BytesIO(), np.zeros(rate), rate, format=kind)
    return stored.getvalue()


@pytest.mark.parametrize("kind", ["MP3", "AIFF", "AU", "NIST", "RF64"])
def test_sounds_are_known_by_their_content(kind):
    write("sounds", [example(clip=sound_in(kind))])
    (record,) = tfrebuild.records("sounds", decode=True)
    assert record["clip"].shape == (8000, 1)


def test_sounds_of_different_rates_need_to_be_asked_for():
    write("sounds", [example(clip=sound_in("WAV", rate)) for rate in (8000, 16000)])
    with pytest.raises(tfrebuild.DataError, match="8,000 and 16,000 Hz"):
        list(tfrebuild.records("sounds", decode=True))
    assert [len(each["clip"]) for each in tfrebuild.records("sounds", decode={"clip": "audio"})] == [8000, 16000]
