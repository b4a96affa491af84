"""`images` on every kind of image, judged by TensorFlow's decoders."""

import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from examples import run_examples
from judges import column, example, image, read_split, sequence_example, write
from PIL import Image

import tfrebuild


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
    run_examples(images={"image/encoded": {"resize": [8, 12], "format": "jpeg"}})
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
    run_examples(images={"image": {"max_side": 20}})
    turned, same, wide = stored()[0]
    pixels = tf.io.decode_jpeg(turned).numpy()
    assert pixels.shape == (20, 10, 1) and pixels[:8].min() > 240 and pixels[12:].max() < 15
    assert same == small and column("out", "image/width") == [[10, 10, 20]]
    assert (tf.io.decode_png(wide, dtype=tf.uint16).numpy() == 300).all()


def test_frames_of_a_sequence_example():
    write("in", [sequence_example({"id": 1}, {"frames": [image(1), image(2)], "t": [1, 2]})])
    run_examples(images={"frames": {"resize": [4, 4], "format": "png"}})
    lists = tf.train.SequenceExample.FromString(read_split("out")[0]).feature_lists.feature_list
    assert [tf.io.decode_png(step.bytes_list.value[0]).shape for step in lists["frames"].feature] == [(4, 4, 3)] * 2
    assert len(lists["t"].feature) == 2


def test_an_image_that_does_not_decode_is_damage():
    write("in", [example(id=n, image=image(n)[: 300 if n == 2 else None]) for n in range(4)])
    with pytest.raises(tfrebuild.DataError, match=r"(?s)record 2.*does not decode.*on_damage"):
        run_examples(images={"image": {"max_side": 8}})
    manifest = run_examples(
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
        run_examples(images={"image": {"max_side": 8}})
