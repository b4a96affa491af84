"""Makes TFDS's description of an image feature true of the images that were seen."""

from tfrebuild.core.config.images import ImageEdit
from tfrebuild.core.inputs.tfds_features import Leaf
from tfrebuild.core.records.stats import FeatureStats

_FORMATS = {"jpeg", "png", "webp", "gif"}


def fit_image(leaf: Leaf, seen: FeatureStats, edit: ImageEdit | None, by_pillow: bool) -> str | None:
    """Changes the leaf's node, or says why no description lets TFDS decode these images.

    TFDS decodes TFRecords with TensorFlow, and ArrayRecord files with Pillow unless OpenCV is installed.
    """
    image = leaf.node["image"]
    height, width, channels = map(int, image.get("shape", {}).get("dimensions", [-1] * 3)[-3:])
    if seen.contents.keys() - _FORMATS and (edit or channels < 0):
        return "some values are neither JPEG nor PNG"
    if not seen.width or not seen.height:
        return None
    if problem := _undecodable(leaf, seen, by_pillow):
        return problem
    counts = {name[0] for name in seen.pixels - {"uneven"}}
    if image.get("dtype") != "float32" or counts != {"4"}:
        # A decoder converts to the described number of channels, which is how TFDS has grey photos among RGB ones.
        if not {str(channels), "?"} & counts or (channels == 4 and "jpeg" in seen.contents):
            channels = int(min(counts)) if counts in ({"1"}, {"3"}, {"4"}) else -1
        if by_pillow and channels != 1 and "1" in counts:
            return "its reader of ArrayRecord cannot decode grey images among others"
        image["dtype"] = "uint16" if any(name.endswith("x16") for name in seen.pixels) else "uint8"
    if edit and edit.resize:
        described = edit.resize
    elif edit and edit.max_side:
        described = (-1, -1)
    else:
        described = (height, width)
    sides = [
        low if low == high and said > 0 else -1
        for said, (low, high) in zip(described, (seen.height, seen.width), strict=True)
    ]
    image["shape"] = {"dimensions": list(map(str, (*sides, channels)))}
    # TFDS refuses to open a description whose format or colour map does not suit its channels.
    named = edit.format if edit and edit.format else image.get("encodingFormat")
    suits_channels = channels in {"jpeg": (1, 3), "png": (1, 2, 3, 4)}.get(named, ())
    if suits_channels and (named, image["dtype"]) != ("jpeg", "uint16"):
        image["encodingFormat"] = named
    else:
        image.pop("encodingFormat", None)
    if channels != 1:
        image.pop("useColormap", None)
    return None


def _undecodable(leaf: Leaf, seen: FeatureStats, by_pillow: bool) -> str | None:
    depths = {name[2:] for name in seen.pixels - {"uneven"}}
    if len(depths) > 1:
        return "some images have 8 bits a channel and others 16"
    if by_pillow:
        if depths == {"16"} or "?x8" in seen.pixels:
            return "its reader of ArrayRecord misreads 16 bits, palettes and CMYK; `mode: rgb` in `images` avoids them"
    elif seen.contents.keys() & {"webp", "gif"}:
        return "it cannot decode WebP or GIF; `format: png` in `images` converts them"
    if leaf.lengths and "uneven" in seen.pixels:
        return "it stacks the images of a list, and these differ in size or in channels"
    return None
