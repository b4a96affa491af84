"""Which features describe an image, judged by the names that the Object Detection API, TFDS and Hugging Face use."""

import re
from dataclasses import dataclass

from tfrebuild.core.config.images import ImageEdit
from tfrebuild.core.schema.fields import Field

FACTS = ("height", "width", "channels", "format")

_MASK = re.compile(
    r"(.*[/_])?(masks?|seg|segmentations?|annotations?|labels?|trimaps?|panoptic_image|(seg|label)(mentation)?_?map)"
    r"(_ids?)?(/encoded)?|image/segmentation/.*|segmentation_.*",
    re.IGNORECASE,
)
_PHOTO = re.compile(r"(image|img|photo|picture|rgb|jpe?g)(/encoded|_raw)?", re.IGNORECASE)
_ROLES = {
    "x": r"(.*/)?(bbox|bndbox|box|boxes)[/_]x_?(min|max)s?",
    "y": r"(.*/)?(bbox|bndbox|box|boxes)[/_]y_?(min|max)s?",
    "point x": r".*/keypoint/x",
    "point y": r".*/keypoint/y",
    "box": r"(.*[/_])?bbox(es)?",
    "area": r"(image/object|objects)/area",
    "unknown": r"(.*[/_])?(b?box(es)?|(key)?points?|landmarks?|polygons?|segmentations?|joints|rois?|[xy]_?(min|max)s?"
    r"|[xy][12])([/_].*)?|.*(image|img)[/_](shape|size)",
}


@dataclass(frozen=True)
class Companions:
    """Features go by their labels."""

    images: list[str]  # all that hold images, or may
    masks: list[str]
    photo: str | None  # the image that masks and coordinates describe; None if that is unclear
    facts: dict[str, dict[str, str]]  # by image, and then by fact
    bare: dict[str, str]  # `width` and `height`, which may as well be a parcel's
    coordinates: dict[str, str]  # each with its role

    @classmethod
    def find(cls, specs: dict[str, ImageEdit], known: dict[str, Field]) -> "Companions":
        images = [
            label
            for label, field in known.items()
            if label in specs
            or field.content == "image"
            or (field.content == "bytes" and (_MASK.fullmatch(label) or _PHOTO.fullmatch(label)))
        ]
        masks = [label for label in images if _MASK.fullmatch(label)]
        photo = _photo([label for label in images if label not in masks] or masks, specs)
        facts = {label: _facts(known, label.removesuffix("/encoded")) for label in images}
        taken = {label for own in facts.values() for label in own.values()}
        shared = {fact: label for fact, label in _facts(known, "image", "img").items() if label not in taken}
        numbers = [label for label, field in known.items() if field.kind in ("int64", "float")]
        coordinates = {
            label: role
            for label in numbers
            if (role := next((role for role, name in _ROLES.items() if re.fullmatch(name, label, re.IGNORECASE)), None))
        }
        bare = {fact: fact for fact in FACTS[:2]} if set(FACTS[:2]) <= set(numbers) else {}
        if photo:
            facts[photo] = shared | facts[photo]
        else:
            coordinates = dict.fromkeys([*coordinates, *shared.values(), *bare], "unknown")
        return cls(images, [label for label in masks if label != photo], photo, facts, bare, coordinates)


def is_mask(label: str) -> bool:
    return _MASK.fullmatch(label) is not None


def _photo(candidates: list[str], specs: dict[str, ImageEdit]) -> str | None:
    usual = [label for label in candidates if label in ("image", "image/encoded")]
    likeliest = usual or list(filter(_PHOTO.fullmatch, candidates)) or candidates
    # Images that are all edited alike, such as a stereo pair, can stand for one another.
    return likeliest[0] if all(specs.get(label) == specs.get(likeliest[0]) for label in likeliest) else None


def _facts(known: dict[str, Field], *stems: str) -> dict[str, str]:
    labels = ((fact, f"{stem}{joint}{fact}") for stem in stems for joint in "_/" for fact in FACTS)
    return {fact: label for fact, label in labels if label in known}
