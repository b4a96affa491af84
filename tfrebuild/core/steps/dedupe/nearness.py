"""What `near` compares, in `dedupe` and in `exclude`. Each value says by its bytes whether it is a text or an image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core.config.near import Near
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import RowError
from tfrebuild.core.expressions.arrow_forms import normalized
from tfrebuild.core.expressions.rules.rule import Rule
from tfrebuild.core.expressions.rules.words import texts_of
from tfrebuild.core.steps.dedupe.near import Bands
from tfrebuild.core.steps.dedupe.near_images import image_columns
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

DEFAULT_DISTANCE = 5
_IMAGE_START = r"^(BM|II\*|MM\x00|GIF8|RIFF)"  # of the formats whose bytes may happen to be UTF-8


@dataclass(frozen=True)
class Nearness:
    spec: Near
    where: str

    @property
    def bands(self) -> Bands:
        return Bands.for_threshold(self.spec.threshold or 0.8, self.spec.ngram or 5)

    @property
    def distance(self) -> int:
        return DEFAULT_DISTANCE if self.spec.distance is None else self.spec.distance

    def columns(self, rule: Rule, batch: WorkingBatch, with_thumbnails: bool = False) -> dict[str, Any]:
        values, owners = texts_of(rule, batch.view, batch.rows)
        is_for_images = self.spec.distance is not None
        is_image = np.diff(arrays.strings_of(values)[0]) > 0 if is_for_images else _is_binary(values)
        if is_image.any() and self.spec.given("threshold", "ngram"):
            problem = (
                f"{self.where}: threshold and ngram are for text, and this value is none.\nImages take `distance`."
            )
            raise RowError(batch.rows[owners[is_image][0]], problem)
        images = values.filter(arrays.to_arrow(is_image))
        texts = values.filter(arrays.to_arrow(~is_image)) if len(images) else values
        records = len(batch.rows)
        name = rule.bare_name or self.spec.near or ""
        columns = image_columns(images, owners[is_image], records, name, with_thumbnails, batch.check)
        return columns | self.bands.columns(normalized(texts, "NFC"), owners[~is_image], records)


def _is_binary(values: Arrow) -> Array:
    """Text in an older encoding than UTF-8 has no zero bytes, and every image has."""
    is_binary = ~_native.is_utf8(arrays.strings_of(values))
    is_binary |= arrays.to_numpy(pc.match_substring_regex(pc.binary_slice(values, 0, 4), _IMAGE_START))
    if is_binary.any():
        is_binary &= arrays.to_numpy(pc.match_substring(values, "\0"))
    return is_binary
