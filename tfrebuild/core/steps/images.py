"""`images`: resizes and re-encodes images. `edits/images.py` does it for one."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tfrebuild.core.config.base import Name
from tfrebuild.core.config.images import ImageEdit
from tfrebuild.core.edits.image_features import with_images_edited
from tfrebuild.core.errors import rows_of
from tfrebuild.core.formats.batch import Damage
from tfrebuild.core.inputs.tfds_features import with_described_pixels
from tfrebuild.core.passes.feature_types import Types
from tfrebuild.core.passes.step import Conclusion, RecordStep, Setup
from tfrebuild.core.passes.working_batch import WorkingBatch


class Images(RecordStep):
    spec_type = dict[Name, ImageEdit]
    writes = "records"
    needs_all_features = needs_records = keeps_types = True

    def prepare(self, setup: Setup, types: Types) -> None:
        self.spec = with_described_pixels(self.spec, setup.source.dataset.sidecars.tfds_features)

    def bind(self, types: Types) -> None:
        self._skips_damage = types.config.skips_damage
        types.reads += [(self.where, name) for name in self.spec if name not in types.pending]
        if types.exact:
            self._fields = types.fields()
        for name in self.spec:
            types.features[name] = replace(types.of(name), untouched=False)

    def identity(self) -> object:
        return [field.without_statistics() for field in self._fields.fields]

    def apply(self, batch: WorkingBatch) -> Iterator[WorkingBatch]:
        rows, records, undecoded = batch.rows, batch.records(), np.zeros(len(batch.rows), bool)
        specs = {name: spec for name, spec in self.spec.items() if name in self._fields.by_label()}

        def on_damage(row: int, cause: str) -> None:
            place = batch.place(rows[row])
            damage = Damage(place.path, place.record, place.offset or 0, None, cause, 1, True, int(records.sizes[row]))
            damage = replace(damage, unit=place.unit)
            if not self._skips_damage:
                raise damage.error()
            if not undecoded[row]:
                undecoded[row] = True
                batch.stats.damage.append(replace(damage, end=damage.offset + int(records.sizes[row])))

        with rows_of(rows):
            edited = with_images_edited(records, specs, self._fields, on_damage, batch.check, batch.stats.warnings.add)
        batch.drop(undecoded, "damaged")
        yield batch.rewritten(edited.select(~undecoded), batch.rows)

    def conclude(self, conclusion: Conclusion) -> None:
        if self.counted(conclusion, "damaged"):
            conclusion.warnings.append(
                "images are decoded after records are chosen, so those that fail leave their split or key short; "
                "to drop them first, filter by `decodes(IMAGE)`"
            )


STEP = Images
