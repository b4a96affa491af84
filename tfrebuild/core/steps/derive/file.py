"""A feature that holds the bytes of the file that each record names."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Literal

import numpy as np
from pydantic import Field

from tfrebuild.core import limits
from tfrebuild.core.config.base import Path, Section, TextForm
from tfrebuild.core.engine.edits.columns import column_of, records_of_values, take_cells
from tfrebuild.core.engine.passes.feature_types import FeatureType, Target, Types
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import ConfigError, DamageError, DataError, RowError
from tfrebuild.core.expressions.python.uses import files_below, tree_digest
from tfrebuild.core.expressions.rules.rule import ExpressionRule
from tfrebuild.core.formats.batch import Damage
from tfrebuild.core.formats.media.npy_files import without_header
from tfrebuild.core.formats.raw.whole_files import for_each_path, normalised, read_files
from tfrebuild.core.steps.derive.forms import Derivation, values_of_rule
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import FileInfo, Storage, is_url, is_within

_PART_BYTES = 32 << 20
_PART_FILES = 256
_FILES_SAMPLED = 200


class NamedFile(Section):
    file: TextForm
    folder: Path = Field(default=".", validate_default=True)
    missing: Literal["fail", "keep"] | None = None  # `keep` leaves the feature absent where the file is

    def read_by_workers(self) -> list[str]:
        return [self.folder]


class FromFile(Derivation):
    spec: NamedFile
    rule: ExpressionRule
    writes = "computed"

    @property
    def source(self) -> str:
        return self.spec.file

    @classmethod
    def listings(cls, spec: NamedFile, storage: Storage, written: Sequence[str]) -> dict[str, str | None]:
        """Only the records say which files are used, so a change to any file in the folder counts."""
        try:
            return {spec.folder: tree_digest(spec.folder, storage, written)}
        except OSError:
            return {spec.folder: None}

    def prepare(self, types: Types) -> None:
        if not types.storage.is_folder(self.spec.folder):
            raise ConfigError(
                f"{self.where}: there is no folder {self.spec.folder}.\n"
                "Check the path; in a config it is relative to the config file."
            )
        # A part's files are in memory together, so large ones get shorter parts.
        sizes = [file.size for file in islice(files_below(self.spec.folder, types.storage), _FILES_SAMPLED)]
        self.most_records = min(_PART_FILES, max(1, _PART_BYTES >> (sum(sizes) // max(1, len(sizes))).bit_length()))

    def bind(self, types: Types) -> Target:
        self._storage = types.storage
        self._skips_damage = types.config.skips_damage
        shape = types.result_shape(self.rule, self.name)
        if shape.kind not in (None, "bytes"):
            raise ConfigError(self._no_text())
        types.sizes.pop(self.name, None)
        target = types.put(self.name, replace(shape, kind="bytes", as_bytes=True), FeatureType().as_list(shape.is_list))
        self._declared = types.declaration(self.name)
        return target

    def _no_text(self) -> str:
        return (
            f"{self.where}: `file` gives numbers.\nMake a name of them, as in `file: str({self.spec.file}) + '.jpg'`."
        )

    def apply(self, batch: WorkingBatch) -> None:
        names = values_of_rule(self.rule, batch)
        if names.kind not in (None, "bytes"):
            raise ConfigError(self._no_text())
        rows = records_of_values(names)
        kept = np.flatnonzero(np.isin(rows, batch.rows))
        texts = arrays.take(names.flat("bytes"), kept).to_pylist()
        paths = [self._path(text, row) for text, row in zip(texts, rows[kept].tolist(), strict=True)]
        found = for_each_path(self._storage.stat, paths)
        batch.stats.files_read |= dict(zip(paths, found, strict=True))
        self._require_room(found, rows[kept])
        # What is no regular file, such as a pipe, is never opened.
        read = iter(read_files(self._storage, [file.path for file in found if file]))
        contents = [b""] * len(rows)
        missing = dict[int, str]()
        for at, path, file in zip(kept.tolist(), paths, found, strict=True):
            if (content := next(read) if file else None) is None:
                missing.setdefault(int(rows[at]), path)
            contents[at] = self._without_header(path, content or b"", int(rows[at]))
        column = column_of(arrays.binary_of(contents), np.diff(names.offsets), names.typed, names.steps)
        if self.spec.missing != "keep" or column.steps:
            self._drop(batch, missing)
        elif missing:
            cells = np.arange(len(column.typed))
            column = take_cells(column, np.where(np.isin(cells, list(missing)), -1, cells))
        batch.put(self.target, column)

    def _without_header(self, path: str, content: bytes, row: int) -> bytes:
        try:
            return without_header(path, content, self.name, self._declared)
        except DataError as error:
            raise RowError(row, f"{self.where}: {error}") from None

    def _path(self, text: bytes, row: int) -> str:
        name = text.decode(errors="surrogateescape")
        folder = self.spec.folder
        path = normalised(name if is_url(name) else posixpath.join(folder, name))
        if "\0" in name or not is_within(path, folder):
            raise RowError(
                row,
                f"{self.where}: the path {name!r:.200} leaves {folder}.\nMend it, or choose a `folder` that holds it.",
            )
        return path

    def _require_room(self, found: list[FileInfo | None], rows: Array) -> None:
        total = 0
        for file, row in zip(found, rows.tolist(), strict=True):
            if file and (total := total + file.size) > limits.MEMBER_BYTES:
                others = "" if total == file.size else ", with the files of the records just before it,"
                raise RowError(
                    row,
                    f"{self.where}: {file.path}{others} passes the limit of {limits.MEMBER_BYTES:,} bytes.\n"
                    "Cut it into smaller files, or filter its record out.",
                )

    def _drop(self, batch: WorkingBatch, missing: dict[int, str]) -> None:
        for row, path in missing.items():
            place = batch.place(row)
            cause = f"the file {path} for {self.name!r} is not there"
            offset = place.offset or 0
            damage = Damage(place.path, place.record, offset, offset + 1, cause, 1, True, unit=place.unit)
            if not self._skips_damage:
                remedy = (
                    "Restore it; or keep such records with `missing: keep`, or drop them with `input.on_damage: skip`"
                )
                raise DamageError(f"{cause}.\n{remedy}.", place)
            batch.stats.damage.append(damage)
        batch.drop(np.isin(batch.rows, list(missing)), "damaged")
