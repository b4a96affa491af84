"""A format says how to read a file. A layout says which files make a dataset, and what its splits are.

Each recogniser gives a `Claim` on the files of a match, or None. It hands the files that it does not claim to
`Search.left_out`, which stops the run if one of them may hold records.
"""

from tfrebuild.core.inputs.layouts import coco, hub_card, img2dataset, plain, rebuilt, saved, tfds, voc, yolo
from tfrebuild.core.inputs.layouts.search import Claim, Search
from tfrebuild.core.inputs.patterns import Match

# The first that claims a match wins. The layouts of media files are told apart once all matches are known, in `media`.
RECOGNISERS = (
    rebuilt.recognise,
    hub_card.recognise,
    saved.recognise,
    tfds.recognise,
    img2dataset.recognise,
    coco.recognise,
    voc.recognise,
    yolo.recognise,
)

# By the name that `inspect --json` gives.
TITLES = {
    "rebuilt": "a rebuilt dataset, by its manifest",
    "card": "a Hugging Face dataset, by its card",
    "save_to_disk": "a Hugging Face dataset from save_to_disk",
    "tfds": "a TensorFlow Datasets folder",
    "img2dataset": "the tars of img2dataset",
    "coco": "COCO annotations and their images",
    "voc": "Pascal VOC annotations and their images",
    "yolo": "YOLO labels and their images",
    "metadata": "media files with a metadata table",
    "masks": "images beside their masks",
    "class_folders": "media files in class folders",
}


def layout_titles(layouts: list[str]) -> str:
    return "; ".join(f"{name} ({TITLES[name]})" for name in layouts)


def claim_of(match: Match, search: Search) -> Claim:
    claims = (recognise(match, search) for recognise in RECOGNISERS)
    return next(filter(None, claims), None) or Claim(None, plain.files_of(match, search))
