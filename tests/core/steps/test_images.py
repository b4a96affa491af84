"""`images` keeps what an image holds, and keeps its companions true. TensorFlow, Pillow and `datasets` judge."""

import io
import struct
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from judges import column, example, image, read_split, write
from PIL import Image, ImageCms

import tfrebuild

RANDOM = np.random.default_rng(0)
EDGES = [f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax")]


def saved(picture, kind, **options):
    picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def oriented(number):
    exif = Image.Exif()
    exif[0x0112] = number
    return exif


def edited(records, images, **config):
    """The first record's values by feature, and the warnings."""
    write("in", map(example, records if isinstance(records, list) else [records]))
    output = {"path": "out", "shuffle": False}
    manifest = tfrebuild.rebuild({"input": "in", "images": images, "output": output} | config, overwrite=True)
    features = tf.train.Example.FromString(read_split("out")[0]).features.feature
    values = {name: list(getattr(f, f.WhichOneof("kind")).value) for name, f in features.items()}
    return {name: own[0] if len(own) == 1 else own for name, own in values.items()}, "\n".join(manifest["warnings"])


def one(data, **spec):
    return edited({"image": data}, {"image": spec})[0]["image"]


def doubled(pixels):
    return pixels.repeat(2, 0).repeat(2, 1)


@pytest.mark.parametrize(
    "pixels",
    [RANDOM.normal(size=(4, 4)).astype(np.float32), RANDOM.integers(-1000, 10**6, (4, 4), np.int32)],
    ids=["float", "int"],
)
def test_numbers_that_only_tiff_holds_are_kept_or_refused(pixels):
    data = saved(doubled(pixels), "TIFF")
    assert (np.asarray(opened(one(data, resize=[4, 4], filter="nearest"))) == pixels).all()
    with pytest.raises(tfrebuild.DataError, match=r"(?s)record 0.*only TIFF keeps.*Remove `format`"):
        one(data, format="png")


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_deep_colour_is_cut_only_when_asked(channels):
    data = tf.io.encode_png(np.full((8, 8, channels), 0xFF22, np.uint16)).numpy()
    with pytest.raises(tfrebuild.DataError, match="16 bits"):
        one(data, max_side=4)
    assert one(data, max_side=8) == data
    assert opened(one(data, max_side=4, mode="rgb")).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF"])
def test_frames_are_dropped_only_when_asked(kind):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    data = saved(first, kind, save_all=True, append_images=[second], lossless=True)
    with pytest.raises(tfrebuild.DataError, match="several frames"):
        one(data, max_side=4)
    assert one(data, max_side=8) == data
    assert opened(one(data, max_side=4, frames="first")).convert("RGB").getpixel((0, 0)) == (255, 0, 0)


def test_a_lossless_webp_stays_lossless():
    pixels = RANDOM.integers(0, 4, (4, 4, 4), np.uint8)
    data = one(saved(doubled(pixels), "WEBP", lossless=True, exact=True), max_side=4, filter="nearest")
    assert (np.asarray(opened(data)) == pixels).all()


@pytest.mark.parametrize("kind", ["TIFF", "PNG"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_every_orientation_is_applied_once(kind, orientation):
    pixels = RANDOM.integers(0, 256, (2, 4), np.uint8)
    turned = pixels.T if orientation > 4 else pixels
    upright = turned[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    data = one(saved(doubled(pixels), kind, exif=oriented(orientation)), max_side=4, filter="nearest")
    assert tf.io.decode_png(data).numpy()[..., 0].tolist() == upright.tolist()


def test_a_mistyped_exif_tag_does_no_harm():
    tags = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x011A, 2, 4, b"abc")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    assert opened(one(image(exif=exif), max_side=12)).size == (8, 12)


def test_a_profile_stays_with_the_colours_that_it_describes():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for kind in ("jpeg", "png", "webp"):
        assert opened(one(image(icc_profile=profile), max_side=8, format=kind)).info["icc_profile"] == profile
    assert "icc_profile" not in opened(one(image(icc_profile=profile), mode="grey", format="png")).info
    cmyk = saved(Image.new("CMYK", (8, 8)), "JPEG", icc_profile=profile[:16] + b"CMYK" + profile[20:])
    assert "icc_profile" not in opened(one(cmyk, format="png")).info


def test_floats_in_four_channels_are_resized_as_floats():
    depth = np.tile(np.float32([[1.0, 2.0]]), (2, 1))
    data = one(saved(depth[..., None].view(np.uint8), "PNG"), resize=[1, 1], pixels="float32")
    assert tf.bitcast(tf.io.decode_png(data), tf.float32).numpy().tolist() == [[1.5]]


def test_mode_and_crop():
    pixels = RANDOM.integers(0, 256, (4, 8), np.uint8)
    record = {"image": saved(pixels, "PNG"), "image/channels": 1}
    result, _ = edited(record, {"image": {"mode": "rgb", "crop": "center", "resize": [4, 4]}})
    assert (tf.io.decode_png(result["image"]).numpy() == pixels[:, 2:6, None].repeat(3, 2)).all()
    assert result["image/channels"] == 3
    assert tf.io.decode_jpeg(one(image(), mode="grey")).shape == (16, 24, 1)
    with pytest.raises(tfrebuild.ConfigError, match="crop needs resize"):
        one(image(), crop="center")


def detection(**options):
    """The object is white, from x 16 to 32 and y 0 to 16 of 64 by 32."""
    mask = np.zeros((32, 64), np.uint8)
    mask[:16, 16:32] = 1
    return {
        "image/encoded": saved(mask * 255, "JPEG", **options),
        "image/object/mask": saved(mask * 7, "PNG"),
        "image/width": 64,
        "image/height": 32,
    } | dict(zip(EDGES, [0.25, 0.0, 0.5, 0.5], strict=True))


@pytest.mark.parametrize("spec", [{"max_side": 32}, {"resize": [16, 16], "crop": "center"}, {"resize": [8, 32]}])
@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("listed", [False, True])
def test_photo_mask_and_box_agree(spec, orientation, listed):
    specs = {"image/encoded": spec} | ({"image/object/mask": spec} if listed else {})
    result, warnings = edited(detection(exif=oriented(orientation)), specs)
    photo, mask = (tf.io.decode_image(result[name]).numpy()[..., 0] for name in ("image/encoded", "image/object/mask"))
    height, width = result["image/height"], result["image/width"]
    left, top, right, bottom = (round(result[e] * n) for e, n in zip(EDGES, [width, height] * 2, strict=True))
    box = np.zeros((height, width), bool)
    box[top:bottom, left:right] = True
    assert box.any() and ((photo > 127) == box).all() and (mask == box * 7).all()
    assert not warnings


def test_a_photo_turns_if_its_mask_is_of_the_upright_view():
    record = {"image": image(exif=oriented(6)), "mask": image(size=(16, 24), kind="PNG")}
    result, warnings = edited(record, {"image": {"max_side": 12}})
    assert (opened(result["image"]).size, opened(result["mask"]).size, warnings) == ((8, 12), (8, 12), "")


@pytest.mark.parametrize(
    ("spec", "size", "box"),
    [
        ({"max_side": 16}, (16, 12), [8, 6, 7, 5]),
        ({"resize": [12, 12], "crop": "center", "boxes": {"objects/bbox": "xywh"}}, (12, 12), [6, 6, 6, 5]),
    ],
)
def test_hugging_face_boxes_follow(spec, size, box):
    import datasets

    objects = {"bbox": [[16.0, 12.0, 14.0, 10.0]], "area": [140]}
    rows = {"image": [{"bytes": image(size=(32, 24))}], "width": [32], "height": [24], "objects": [objects]}
    datasets.Dataset.from_dict(rows).cast_column("image", datasets.Image()).to_parquet("in.parquet")
    tfrebuild.rebuild({"input": "in.parquet", "images": {"image": spec}, "output": {"path": "o", "format": "parquet"}})
    (row,) = pq.read_table("o/data").to_pylist()
    objects = row.get("objects") or {name: row[f"objects/{name}"] for name in objects}
    assert ((row["width"], row["height"]), objects) == (size, {"bbox": [box], "area": [box[2] * box[3]]})


def test_what_cannot_be_moved_stops_the_run_unless_it_is_dropped_or_left_on_purpose():
    record = {"image": image(size=(64, 32)), "bbox": [20, 0, 40, 8], "landmarks": [9, 9], "depth": image(size=(64, 32))}
    spec = {"resize": [8, 8], "crop": "center"}
    with pytest.raises(tfrebuild.DataError, match=r"in, record 0.*images.image: 'depth' has the same size"):
        edited(record, {"image": spec})
    result, _ = edited(record, {"image": spec | {"boxes": {"bbox": "xyxy"}}}, columns={"drop": ["depth", "landmarks"]})
    assert result["bbox"] == [1, 0, 6, 2]
    result, warnings = edited(record, {"image": spec | {"companions": False}})
    assert (result["bbox"], warnings) == (record["bbox"], "")


def test_a_mask_from_a_file_follows_its_photo():
    Path("mask.png").write_bytes(image(size=(24, 16), kind="PNG"))
    derive = {"mask": {"file": "name"}}
    result, _ = edited({"image": image(), "name": "mask.png"}, {"image": {"resize": [4, 4]}}, derive=derive)
    assert opened(result["mask"]).size == (4, 4)


def test_each_record_has_its_own_unit():
    boxes = ([0.0, 0.25, 0.5, 1.0], [0.0, 1.0, 12.0, 8.0], [None] * 4)
    edited([{"image": image()} | dict(zip(EDGES, box, strict=True)) for box in boxes], {"image": {"max_side": 12}})
    assert (column("out", EDGES[1]), column("out", EDGES[2])) == ([0.25, 0.5, None], [0.5, 6, None])


def test_a_records_bytes_do_not_depend_on_its_neighbours():
    sizes = [(8, 8), (24, 16)] * 20
    records = [
        {"id": n, "image": image(n, size), "mask": image(n, size, "PNG"), "bbox": [1, 2, 4, 4], "z": 1}
        for n, size in enumerate(sizes)
    ]
    payloads = write("mixed", map(example, records))
    write("small", payloads[::2])
    write("large", payloads[1::2])
    for name in ("mixed", "small", "large"):
        output = {"path": f"{name}-out", "shuffle": False}
        tfrebuild.rebuild({"input": name, "images": {"image": {"max_side": 12}}, "output": output})
    together = read_split("mixed-out")
    assert (together[::2], together[1::2]) == (read_split("small-out"), read_split("large-out"))
    assert column("mixed-out", "bbox")[:2] == [[1, 2, 4, 4], [0, 1, 2, 2]]


def test_facts_are_the_photos():
    record = {"photo": image(), "mask": image(kind="PNG"), "image/height": 16, "image/format": "jpg"}
    result, _ = edited(record, {"mask": {"resize": [8, 8], "companions": False}})
    assert (result["image/height"], result["image/format"]) == (16, b"jpg")
    result, _ = edited(record, {"mask": {"resize": [8, 8]}, "photo": {"resize": [4, 4], "format": "webp"}})
    assert (result["image/height"], result["image/format"]) == (4, b"webp")


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        ("decodes(image)", [0, 1, 2]),
        ("image is not None and not decodes(image)", [3, 4]),
        ("width(image) == 24 and height(image) == 16", [0, 2, 3]),
        ("width(image) is None", [4, 5]),
    ],
)
def test_expressions_about_images(rule, kept):
    values = [image(), image(size=(5, 9), kind="TIFF"), image(kind="WEBP"), image()[:700], b"<html>", None]
    edited([{"id": n, "image": data} for n, data in enumerate(values)], None, filter=rule)
    assert column("out", "id") == kept
    assert [int(record["id"]) for record in tfrebuild.load("in", filter=rule, features=["id"])] == kept
