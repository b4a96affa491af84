"""Which features describe an image, judged by the names that the Object Detection API, TFDS and Hugging Face use."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tfrebuild.core.config.images import ImageEdit
from tfrebuild.core.records.fields import Field

FACTS = ("height", "width", "channels", "format")
_STEMS = ("image", "img", "json/image", "json/img")  # of the photo's facts
_PLACES = ("", "json/", "meta/", "metadata/", "size/")  # of a `width` and a `height` that may be the photo's

_SUFFIX = r"(\.[a-z]{3,4})?"  # of a tar's member
_MASK = re.compile(
    r"(.*[/_])?(masks?|seg|segmentations?|annotations?|labels?|trimaps?|panoptic_image|(seg|label)(mentation)?_?map)"
    rf"(_ids?)?(/encoded)?{_SUFFIX}|image/segmentation/.*|segmentation_.*",
    re.IGNORECASE,
)
_PHOTO = re.compile(rf"(image|img|photo|picture|rgb|jpe?g)(/encoded|_raw)?{_SUFFIX}", re.IGNORECASE)
_LAYER = re.compile(
    rf"(.*[/_])?(depths?|disparity|flow|normals|heat_?maps?|gt|target|semantic)(_?map|/encoded)?{_SUFFIX}",
    re.IGNORECASE,
)
_OUTLINES = (
    r"(.*[/_])?((b|bounding)?box(es)?|bndbox|(key)?points?|kps|landmarks?|polygons?|contours?|segmentations?"
    r"|joints|rois?|quads?|rle|encoded_?pixels)([/_].*)?"
)
# The first that fits a feature's name is its role. `coordinates.py` moves the first six, and the rest stop the run.
_ROLES = {
    "x": r"(.*/|(.*_)?(bbox|bndbox|box|boxes)_)?x_?(min|max)s?",
    "y": r"(.*/|(.*_)?(bbox|bndbox|box|boxes)_)?y_?(min|max)s?",
    "point x": r".*/keypoint/x",
    "point y": r".*/keypoint/y",
    "box": r"(.*[/_])?(bbox(es)?|boxes)",
    "area": r"(.*/)?area",
    "coordinate": r"(.*[/_])?([xy]([0-4]|_?min|_?max|_?cent(er|re))|c[xy]"
    r"|(cent(er|re)|b?box|point|landmark)s?[/_][xywh])s?",
    "outline": rf"{_OUTLINES}|.*(image|img)[/_](shape|size)",
}
_SIZE = re.compile(r"(.*[/_])?([wh]|(b?box|obj(ect)?)e?s?[/_]?(w|h|width|height))", re.IGNORECASE)
# With one of these words, a feature says something of boxes or points that no pixel changes.
_NO_GEOMETRY = re.compile(
    r"(^|[/_])(num|n|count|ids?|labels?|class(es)?|category|scores?|conf(idence)?s?|visib\w+|occlu\w+|weights?|types?"
    r"|index|text|names?|path|file|url|3d|orig(inal)?)($|[/_])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Companions:
    """Features go by their labels."""

    images: list[str]  # all that hold images, or may
    masks: list[str]
    photo: str | None  # the image that masks and coordinates describe; None if that is unclear
    facts: dict[str, dict[str, str]]  # by image, and then by fact
    bare: dict[str, str]  # `width` and `height`, which may as well be a parcel's
    coordinates: dict[str, str]  # each with its role
    layers: list[str]  # that may hold a number for each pixel, and are no encoded images
    notes: list[str]  # other texts, which may be JSON with boxes in it

    @classmethod
    def find(
        cls, specs: dict[str, ImageEdit], known: dict[str, Field], boxes: Collection[str], origins: Mapping[str, str]
    ) -> "Companions":
        images = [label for label, field in known.items() if label in specs or _may_be_image(label, field)]
        masks = [label for label in images if _MASK.fullmatch(label)]
        likely = [label for label in images if label in specs or known[label].content or is_photo(label)]
        photo = _photo([label for label in likely if label not in masks] or masks, specs)
        facts = {label: _facts(known, label.removesuffix("/encoded")) for label in images}
        taken = {label for each in facts.values() for label in each.values()}
        shared = {fact: label for fact, label in _facts(known, *_STEMS).items() if label not in taken}
        numbers = [label for label, field in known.items() if field.kind in ("int64", "float")]
        pairs = ({fact: place + fact for fact in FACTS[:2]} for place in _PLACES)
        bare = next((pair for pair in pairs if set(pair.values()) <= set(numbers)), {})
        # Boxes and outlines stay what they are when they are renamed.
        coordinates = {label: "outline" for label in numbers if _role(origins.get(label, "")) in ("box", "outline")}
        coordinates |= _roles(numbers)
        coordinates |= {
            label: "text"
            for label, field in known.items()
            if field.kind == "bytes" and label not in images and _role(label) in ("box", "outline")
        }
        if photo:
            facts[photo] = shared | facts[photo]
        else:
            coordinates |= {label: "coordinate" for label in (*shared.values(), *bare.values()) if label in numbers}
        coordinates |= {label: "box" for label in boxes if label in known}
        layers = [
            label
            for label, field in known.items()
            if is_layer(label) and label not in images and field.content != "text"
        ]
        notes = [label for label, field in known.items() if field.content == "text" and label not in coordinates]
        masks = [label for label in masks if label != photo]
        return cls(images, masks, photo, facts, bare, coordinates, layers, notes)


def is_mask(label: str) -> bool:
    return _MASK.fullmatch(label) is not None


def is_layer(label: str) -> bool:
    return is_mask(label) or _LAYER.fullmatch(label) is not None


def is_photo(label: str) -> bool:
    return _PHOTO.fullmatch(label) is not None


def _may_be_image(label: str, field: Field) -> bool:
    """Nothing is known yet of what a step of the same pass has made, such as a file that `derive` reads."""
    if field.kind != "bytes" or field.content not in ("image", "bytes", None):
        return False
    is_named = any(name.fullmatch(label) for name in (_MASK, _PHOTO, _LAYER))
    return field.content == "image" or is_named or (field.content is None and _role(label) is None)


def _role(label: str) -> str | None:
    if _NO_GEOMETRY.search(label):
        return None
    return next((role for role, name in _ROLES.items() if re.fullmatch(name, label, re.IGNORECASE)), None)


def _roles(numbers: Collection[str]) -> dict[str, str]:
    roles = {label: role for label in numbers if (role := _role(label))}
    for label in numbers:
        # `nose_x` beside `nose_y` is a point, unless a third axis shows that it is not one in the image.
        stem = label[:-1]
        is_point = re.fullmatch(r"(.*[/_])?[xy]", label) and {f"{stem}x", f"{stem}y"} <= set(numbers)
        if is_point and f"{stem}z" not in numbers:
            # An outline needs several numbers, but each axis of a landmark is one.
            roles[label] = "coordinate" if roles.get(label) == "outline" else roles.get(label, "pixel")
    if "x" in roles.values():  # a box may be a corner and a size
        roles |= {label: "coordinate" for label in numbers if _SIZE.fullmatch(label)}
    if {"left", "top"} <= set(numbers):
        roles |= dict.fromkeys(("left", "top"), "coordinate")
    # Without boxes, an `area` may be that of a house.
    has_boxes = not {"x", "box"}.isdisjoint(roles.values())
    return {label: role for label, role in roles.items() if role != "area" or has_boxes or "object" in label}


def _photo(candidates: list[str], specs: dict[str, ImageEdit]) -> str | None:
    with_boxes = [label for label, spec in specs.items() if spec.boxes]
    usual = [label for label in candidates if label in ("image", "image/encoded")]
    likeliest = with_boxes or usual or list(filter(_PHOTO.fullmatch, candidates))
    # Images that are all edited alike, such as a stereo pair, can stand for one another.
    likeliest = likeliest or [label for label in candidates if not _LAYER.fullmatch(label)] or candidates
    return likeliest[0] if all(specs.get(label) == specs.get(likeliest[0]) for label in likeliest) else None


def _facts(known: dict[str, Field], *stems: str) -> dict[str, str]:
    labels = ((fact, f"{stem}{joint}{fact}") for stem in stems for joint in "_/" for fact in FACTS)
    return {fact: label for fact, label in labels if label in known}
