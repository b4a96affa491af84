"""`images`: resizes and re-encodes images. `editing.py` does it for one."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tfrebuild.core.config.base import Name
from tfrebuild.core.config.images import ImageEdit
from tfrebuild.core.config.mentions import mentioned_by
from tfrebuild.core.config.model import Config
from tfrebuild.core.engine.edits.columns import records_of_values, take_records
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.lineage import Lineage
from tfrebuild.core.engine.passes.step import RecordStep, Select, Setup, Step
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import Place, rows_of
from tfrebuild.core.formats.batch import Damage
from tfrebuild.core.formats.media.image_files import why_undecodable
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.inputs.tfds_features import described_boxes, with_described_pixels
from tfrebuild.core.steps.images.features import with_images_edited


class Images(RecordStep):
    spec_type = dict[Name, ImageEdit]
    writes = "records"
    needs_all_features = needs_records = keeps_types = True

    reads_weight = False

    def preceded_by(self, earlier: list[Step], source: Source, may_insert: bool) -> list[Step]:
        """The check can go back only as far as the images are the same that this step gets."""
        at = None
        for number, step in reversed(list(enumerate(earlier))) if may_insert and source.recover else ():
            if not step.keeps_types or step.needs_records:
                break
            at = number if isinstance(step, Select) and step.needs_intact_records else at
        if at is None:
            return earlier
        return [*earlier[:at], DropUndecodable(list(self.spec), earlier[at].position), *earlier[at:]]

    def needs_fields_of(self, column: str, kind: Any) -> bool:
        """Any field may hold coordinates that have to move with the pixels."""
        return True

    def prepare(self, setup: Setup, types: Types) -> None:
        tree = setup.source.dataset.sidecars.tfds_features
        self.spec = with_described_pixels(self.spec, tree)
        self._described_boxes = described_boxes(tree)

    def bind(self, types: Types) -> None:
        self._skips_damage = types.config.skips_damage
        declared = {name: layout for spec in self.spec.values() for name, layout in (spec.boxes or {}).items()}
        types.reads += [(self.where, name) for name in (*self.spec, *declared) if name not in types.pending]
        self._layouts = {name: it for name, it in self._described_boxes.items() if types.of(name).origin == name}
        self._layouts |= declared
        if types.exact:
            self._fields = types.fields()
            origins = ((label, types.of(label).origin) for label in self._fields.by_label())
            self._origins = {label: origin for label, origin in origins if origin and origin != label}
            self._unseen = _dropped_unread(self._fields.by_label(), types.config)
        for name in self.spec:
            types.features[name] = replace(types.of(name), untouched=False)

    def identity(self) -> object:
        fields = [field.without_statistics() for field in self._fields.fields]
        return fields, self._layouts, self._origins, sorted(self._unseen)

    def apply(self, batch: WorkingBatch) -> Iterator[WorkingBatch]:
        rows = batch.rows
        records = batch.records()
        undecoded = np.zeros(len(batch.rows), bool)
        specs = {name: spec for name, spec in self.spec.items() if name in self._fields.by_label()}

        def on_damage(row: int, cause: str) -> None:
            damage = _damage(batch.place(rows[row]), cause, int(records.sizes[row]))
            if not self._skips_damage:
                raise damage.error()
            if not undecoded[row]:
                undecoded[row] = True
                batch.stats.damage.append(damage)

        with rows_of(rows):
            edited = with_images_edited(
                records,
                specs,
                self._fields,
                self._layouts,
                self._origins,
                self._unseen,
                on_damage,
                batch.check,
                batch.stats.warnings.add,
            )
        batch.drop(undecoded, "damaged")
        yield batch.rewritten(edited.select(~undecoded), batch.rows)

    def trace(self, lineage: Lineage, stats: EditStats) -> None:
        for name in self.spec:
            lineage.make([name], [name], is_code=True)


class DropUndecodable(RecordStep):
    """Skips the images that `images` would, before a step counts them in."""

    spec: list[str]
    needs_all_features = keeps_types = True

    def bind(self, types: Types) -> None:
        self._names = [name for name in self.spec if name in types.labels()]
        types.read(self.where, self._names)

    def apply(self, batch: WorkingBatch) -> None:
        for name in self._names:
            column = take_records(batch.view.column(name)[0], batch.rows)
            if column.kind != "bytes":
                continue
            is_damaged = np.zeros(len(batch.rows), bool)
            for at, image in zip(records_of_values(column).tolist(), column.flat("bytes"), strict=True):
                batch.check()
                if not is_damaged[at] and (cause := why_undecodable(image.as_py())):
                    is_damaged[at] = True
                    row = batch.rows[at]
                    cause = f"the image in {name!r} does not decode: {cause}"
                    batch.stats.damage.append(_damage(batch.place(row), cause, int(batch.view.batch.sizes[row])))
            batch.drop(is_damaged, "damaged")


def _dropped_unread(labels: Collection[str], config: Config) -> frozenset[str]:
    """What no step reads and no output holds does no harm if it goes stale."""
    if config.specs("map") or any(each.rename for each in config.earlier_columns):
        return frozenset()
    columns = config.columns.opened(labels)
    dropped = {label for label in labels if not columns.keeps(label)}
    return frozenset(dropped - mentioned_by(dropped, (step for step in config.steps if step.name != "columns")))


def _damage(place: Place, cause: str, size: int) -> Damage:
    offset = place.offset or 0
    return replace(Damage(place.path, place.record, offset, offset + size, cause, 1, True, size), unit=place.unit)


STEP = Images
