"""The rows of a table that name one and the same file, such as a photo's captions, must not be split apart."""

from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.fold import Fold
from tfrebuild.core.engine.passes.step import Conclusion, Round, Select, Setup
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.engine.selection.ranking import RankRequest, RankResult
from tfrebuild.core.engine.selection.relatives import originals
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.expressions import keys
from tfrebuild.core.steps.split.leaks import FindVarying, MarkCopies, split_digests
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

_NEEDLESS_IN_A_PATH = r"(^\x04|/)(?:\.?/)+"  # in the key of `./a.jpg` or `photos//a.jpg`


class MarkSharedFiles(MarkCopies):
    """Makes relatives of such rows. `spec` is the rule that tells which file each has.

    A record has only one set of relatives. So one that may have some already, or has several files, is only counted.
    """

    compares_records = False

    def prepare(self, setup: Setup, types: Types) -> None:
        since_fold = takewhile(lambda step: not isinstance(step, Fold), reversed(setup.earlier))
        self._marks = not any(step.reshapes or isinstance(step, MarkCopies) for step in since_fold)
        self._follows_split = any(isinstance(step, Select) and step.keeps_relatives for step in setup.earlier)

    def bind(self, types: Types) -> None:
        self._file = types.rule(self.spec, self.where)

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        found = self._file.keys(batch.view, batch.rows, several=True)
        names = pc.replace_substring_regex(found.values, _NEEDLESS_IN_A_PATH, r"\1")
        offsets = np.arange(len(names) + 1) if found.offsets is None else found.offsets
        is_named = ~keys.is_missing(names)
        digests = arrays.to_arrow(keys.digests(names)[is_named, 0])
        return {"files": arrays.nest(digests, arrays.offsets_of(is_named)[offsets])}

    def rounds(self) -> list[Round]:
        checks = [_PartedFiles(str(self.id))] if self._follows_split else []
        return [*checks, _SharedFiles(self._marks, str(self.id))]

    def unmarked(self, conclusion: Conclusion) -> int:
        return self.counted(conclusion, "unmarked", str(self.id))

    def conclude(self, conclusion: Conclusion) -> None:
        if self.counted(conclusion, "parted_files", str(self.id)):
            raise ConfigError(
                f"{self.where} reads one file for records that are in different splits.\n"
                "Give the split a `group` that holds the file's name; or, if that does no harm, `independent: true`."
            )
        if self.counted(conclusion, "sharing", str(self.id)):
            conclusion.manifest["input_holds_pieces"] = True


def _files_of(ledger: Ledger, rows: Array) -> tuple[Array, Array]:
    """The row and the digest of each file that these rows name."""
    files = arrays.take(ledger["files"], rows)
    return np.repeat(rows, arrays.lengths_of(files)), arrays.to_numpy(files.flatten())


@dataclass(frozen=True)
class _PartedFiles(FindVarying):
    """Counts the records whose file is in another split too."""

    counted_as: str

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows, files = _files_of(ledger, ledger.rows_in())
        return self.request(rows, files, split_digests(ledger, rows))

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        return ledger.counting("parted_files", result.by_key["varies"][result.codes].sum(), self.counted_as)


@dataclass(frozen=True)
class _SharedFiles(FindVarying):
    """Finds the files that records of train share without being relatives yet."""

    marks: bool
    counted_as: str

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows, files = _files_of(ledger, ledger.rows_in({"train"}))
        high, low = originals(ledger, rows).T
        return self.request(rows, files, _native.mix(np.ascontiguousarray(high)) + low)

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        sharing = np.unique(result.rows[result.by_key["varies"][result.codes]])
        marked = sharing[(arrays.lengths_of(ledger["files"])[sharing] == 1) & self.marks]
        if len(marked):
            relatives = originals(ledger, np.arange(ledger.rows))
            relatives[marked] = _files_of(ledger, marked)[1][:, None]
            ledger = ledger.changed(original=relatives)
        ledger = ledger.counting("unmarked", len(sharing) - len(marked), self.counted_as)
        return ledger.counting("sharing", len(sharing), self.counted_as)
