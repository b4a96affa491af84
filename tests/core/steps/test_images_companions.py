"""Whatever describes the pixels moves with them, or stops the run."""

import io

import numpy as np
import pytest
import tensorflow as tf
from judges import example, image
from PIL import Image

import tfrebuild
from tfrebuild.core.config.images import ImageEdit
from tfrebuild.core.errors import RowError
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.records.fields import Field, Fields
from tfrebuild.core.steps.images.features import with_images_edited

PHOTO = image(size=(32, 16))
CROP = {"resize": [16, 16], "crop": "center"}  # keeps x from 8 to 24
SQUEEZE = {"resize": [8, 8]}


def edited(features, spec, **others):
    specs = {name: ImageEdit(**each) for name, each in {"image": spec, **others}.items()}
    payload = example({"image": PHOTO} | features)
    fields = []
    for name, feature in tf.train.Example.FromString(payload).features.feature.items():
        kind = feature.WhichOneof("kind").removesuffix("_list")
        content = "text" if isinstance(features.get(name), str) else "bytes" if "raw" in name else "image"
        fields.append(Field(name, kind=kind, length=(0, 2), content=content if kind == "bytes" else None))
    layouts = dict(specs["image"].boxes or {})
    batch, types = Batch.of_payloads([payload]), Fields("example", tuple(fields))
    result = with_images_edited(batch, specs, types, layouts, {}, frozenset(), pytest.fail, bool, pytest.fail)
    found = tf.train.Example.FromString(next(result.payloads())).features.feature
    return {name: list(getattr(each, each.WhichOneof("kind")).value) for name, each in found.items()}


def oriented(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return image(size=(32, 16), kind=kind, exif=exif)


def png(pixels, mode=None):
    picture = Image.fromarray(pixels)
    (picture.convert(mode) if mode else picture).save(stored := io.BytesIO(), "png")
    return stored.getvalue()


@pytest.mark.parametrize(
    ("layout", "before", "after"),
    [
        ("xyxy", [4, 2, 20, 12], [0, 2, 12, 12]),
        ("xywh", [4, 2, 16, 10], [0, 2, 12, 10]),
        ("yxyx", [2, 4, 12, 20], [2, 0, 12, 12]),
        ("cxcywh", [12, 7, 16, 10], [6, 7, 12, 10]),
        ("cxcywh", [0.375, 0.5, 0.5, 0.25], [0.375, 0.5, 0.75, 0.25]),
    ],
)
def test_each_layout_of_boxes(layout, before, after):
    result = edited({"where": before}, CROP | {"boxes": {"where": layout}})
    assert result["where"] == after


def test_edges_areas_and_points():
    edges = {"xmin": [4, 0, 10], "ymin": [2, 2, 2], "xmax": [20, 4, 12], "ymax": [12, 4, 4], "area": [80, 8, 3]}
    points = {"a/keypoint/x": [0.5, 0.1, 0.0], "a/keypoint/y": [0.5, 0.5, 0.0], "a/keypoint/visibility": [2, 2, 0]}
    result = edited(edges | points | {"a/keypoint/num": 2}, CROP)
    assert [result[name] for name in ("xmin", "xmax", "area")] == [[0, 0, 2], [12, 0, 4], [60, 0, 3]]
    assert [result[f"a/keypoint/{name}"] for name in ("x", "visibility", "num")] == [[0.5, 0, 0], [2, 0, 0], [1]]
    assert edited(edges, SQUEEZE)["xmax"] == [5, 1, 3]


@pytest.mark.parametrize(
    ("features", "spec", "cause"),
    [
        ({"bbox": [10, 2, 20, 12]}, CROP, "may be xyxy"),
        ({"objects/bbox": [0.1, 0.1, 0.5, 0.5]}, CROP, "may be xyxy"),
        ({"bbox": [2, 10, 12, 30]}, SQUEEZE, "may be xyxy"),
        ({"bbox": [1, 2, 3, 4, 5]}, SQUEEZE, "four numbers"),
        ({"bbox": "[1, 2, 3, 4]"}, SQUEEZE, "seems to describe"),
        ({"landmarks": [12, 14]}, SQUEEZE, "seems to describe"),
        ({"nose_x": 12.0, "nose_y": 3.0}, SQUEEZE, "seems to describe"),
        ({"landmarks/nose_x": 12, "landmarks/nose_y": 3}, SQUEEZE, "seems to describe"),
        ({"objects/boundingBox": [10, 2, 20, 12]}, SQUEEZE, "seems to describe"),
        ({"x1": 12, "y1": 3}, SQUEEZE, "seems to describe"),
        ({"xmin": 4, "ymin": 2, "w": 8, "h": 6}, SQUEEZE, "seems to describe"),
        ({"xmin": 4, "ymin": 2, "box_width": 8, "box_height": 6}, SQUEEZE, "seems to describe"),
        ({"xmin": 50000.0}, SQUEEZE, "far outside"),
        ({"xmin": 20, "width": 64, "height": 32}, SQUEEZE, "not those of its photo"),
        ({"objects/area": 30.0}, CROP, "no box"),
        ({"depth": PHOTO}, CROP, "no longer line up"),
        ({"mask": image(size=(16, 8), kind="PNG")}, CROP, "size of its image"),
        ({"mask": [1] * 512}, SQUEEZE, "each pixel"),
        ({"raw_mask": bytes(512)}, SQUEEZE, "each pixel"),
        ({"image": [PHOTO, image()], "bbox": [20, 2, 12, 4]}, SQUEEZE, "any of the record's images"),
        ({"image": oriented("TIFF"), "bbox": [20, 2, 12, 4]}, SQUEEZE, "TIFF"),
        ({"image": oriented("JPEG"), "bbox": [2, 2, 4, 4]}, SQUEEZE, "either view"),
    ],
)
def test_what_would_go_stale_stops_the_run(features, spec, cause):
    with pytest.raises(RowError, match=cause):
        edited(features, spec)
    left = edited(features, spec | {"companions": False})
    assert left.keys() == {"image", *features} and left["image"] != [PHOTO]


def test_boxes_under_a_new_name_do_not_go_stale():
    steps = [{"columns": {"rename": {"bbox": "coords"}}}, {"images": {"image": SQUEEZE}}]
    with pytest.raises(tfrebuild.DataError, match="'coords' seems to describe"):
        tfrebuild.rebuild({"input": [{"image": PHOTO, "bbox": [10, 2, 20, 12]}], "steps": steps, "output": "out"})


def test_what_stays_true_stops_nothing():
    features = {"num_boxes": [3], "points": [7], "landmark_id": [5], "bbox_scores": [0.5, 0.25], "area": [90]}
    features |= {"gps_x": [5000.0], "gps_y": [7000.0], "width": [3], "height": [180], "label": [1, 2]}
    assert edited(features, CROP).items() > features.items()
    fractions = {"landmarks": [0.5, 0.25], "bbox": [0.0, 0.25, 0.5, 0.5]}
    assert edited(fractions, SQUEEZE).items() > fractions.items()


@pytest.mark.parametrize(("view", "box"), [("stored", [1, 4, 2, 8]), ("upright", [2, 2, 4, 4])])
def test_the_config_may_say_which_view_was_labelled(view, box):
    assert edited({"image": oriented("JPEG"), "bbox": [4, 8, 8, 16]}, SQUEEZE | {"orientation": view})["bbox"] == box


@pytest.mark.parametrize(("dtype", "mode"), [(np.uint8, None), (np.uint8, "P"), (np.uint8, "RGB"), (np.uint16, None)])
def test_classes_are_not_blended_whatever_their_feature_is_called(dtype, mode):
    classes = np.random.default_rng(0).choice([0, 1, 255], (16, 32)).astype(dtype)
    spec = {"resize": [7, 9]}
    (target,) = edited({"target": png(classes, mode)}, spec, target=spec)["target"]
    assert np.unique(Image.open(io.BytesIO(target))).tolist() == [0, 1, 255]


def test_each_image_of_a_list_leads_its_own_mask():
    masks = [image(size=size, kind="PNG") for size in ((32, 16), (24, 16))]
    result = edited({"image": [PHOTO, image()], "mask": masks}, {"max_side": 8})
    assert [Image.open(io.BytesIO(each)).size for each in result["mask"]] == [(8, 4), (8, 5)]


@pytest.mark.parametrize(("kind", "mode", "classes"), [("png", "1", [False, True]), ("jpeg", "L", [0, 255])])
def test_a_mask_of_one_bit_or_in_jpeg_keeps_its_classes(kind, mode, classes):
    pixels = np.zeros((16, 32), np.uint8)
    pixels[:, 8:16] = 255
    Image.fromarray(pixels).convert(mode).save(stored := io.BytesIO(), kind, quality=100)
    (mask,) = edited({"mask": stored.getvalue()}, {"resize": [3, 5]})["mask"]
    found = np.asarray(Image.open(io.BytesIO(mask)))
    assert (found.shape, found.dtype == bool, np.unique(found).tolist()) == ((3, 5), mode == "1", classes)


@pytest.mark.parametrize("place", ["json/", "json/image/", "meta/"])
def test_a_size_inside_an_object_stays_true(place):
    found = edited({f"{place}width": 32, f"{place}height": 16}, SQUEEZE)
    assert (found[f"{place}width"], found[f"{place}height"]) == ([8], [8])


def test_fractions_stay_beside_other_edges_that_count_pixels():
    found = edited({"xmin": [8], "xmax": [16], "box/xmin": [0.25], "box/xmax": [0.5]}, SQUEEZE)
    assert [found[name] for name in ("xmin", "xmax", "box/xmin", "box/xmax")] == [[2], [4], [0.25], [0.5]]


def test_a_mask_is_known_with_the_suffix_of_a_member():
    classes = np.kron(np.arange(0, 256, 2, dtype=np.uint8).reshape(8, 16), np.ones((2, 2), np.uint8))
    (mask,) = edited({"mask.png": png(classes)}, {"resize": [5, 7]})["mask.png"]
    found = np.asarray(Image.open(io.BytesIO(mask)))
    assert (found.shape, (found % 2).any()) == ((5, 7), False)


@pytest.mark.parametrize(
    "text",
    [
        '[{"bbox": [4, 2, 16, 10], "label": "cat"}]',
        '{"objects":[{"xmin":4,"ymin":2}]}',
        "[{'x': 5, 'y': 2, 'width': 8, 'height': 4}]",
        '{"shapes": [{"points": [[4.5, 2], [8, 9]]}]}',
    ],
)
def test_boxes_in_json_text_stop_the_run_where_pixels_move(text):
    with pytest.raises(RowError, match="'regions' seems to describe pixels that move"):
        edited({"regions": text}, SQUEEZE)
    assert edited({"regions": text}, {"format": "png"})["regions"] == [text.encode()]


@pytest.mark.parametrize("text", ["2 boxes, 3 points", '{"points": 12, "boxes": []}', '{"x": 1, "y": 2, "z": 3}'])
def test_other_text_stays(text):
    assert edited({"regions": text}, SQUEEZE)["regions"] == [text.encode()]
