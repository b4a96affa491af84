"""What a step is. docs/architecture.md has a worked example of adding one.

A step goes through these in turn:

  prepare    once, at the launcher: it reads its tables, and checks what needs no records
  bind       on a copy, wherever it runs: it compiles its rules for the types that reach it, and changes those types
  apply, or columns and rounds    the work itself
  trace      at the plan: it says which features it gave new values, and of which it made them
  conclude   then: it refuses a result that is wrong, and adds its warnings and its figures for the manifest
"""

import fnmatch
import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, TypeAlias

from tfrebuild.core.config.base import Function, Section
from tfrebuild.core.config.model import Columns, Config
from tfrebuild.core.config.steps import StepConfig, sections_in
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.ledger.changes import with_copies_apart
from tfrebuild.core.engine.ledger.ledger import CountOf, Ledger
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.lineage import Lineage
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.engine.selection.ranking import Ranking
from tfrebuild.core.engine.selection.seeds import step_seed
from tfrebuild.core.engine.tables.files import table_digest
from tfrebuild.core.expressions.python.loading import UserFunction
from tfrebuild.core.expressions.rules.probe import Probe
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.records.column_types import column_types, stays_nested
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import Storage


@dataclass(frozen=True)
class Position:
    config: StepConfig
    number: int  # in the config's list; negative for a step that only tfrebuild adds
    where: str  # for messages
    seed: int  # the config's
    earlier: int = 0  # how many steps of this name come before
    written: tuple[str, ...] = ()  # the folders that the run fills


@dataclass(frozen=True)
class OtherInput:
    """A dataset whose ledgers join the first round of a step."""

    source: Source
    probe: Probe
    steps: Any  # the bound Pass that gives its ledgers the same columns


@dataclass
class Setup:
    """What the launcher knows when it comes to a step."""

    config: Config
    source: Source
    probe: Probe
    splits: list[str]  # that the records can be in
    splits_known: bool  # False if the data can add others
    traced: bool = False  # the run is for `why`
    compared: list[InputFile] = field(default_factory=list)  # the other files that a record may lose to
    earlier: list["Step"] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    other_inputs: dict[int, OtherInput] = field(default_factory=dict)  # by the step's id
    learnt: Counter[tuple[str, str]] = field(default_factory=Counter)  # how often, by the step's and the feature's name
    compares_rows: list[frozenset[str]] = field(default_factory=list)  # for each step that does: the computed features


@dataclass
class Conclusion:
    """What a step is told once all records are counted, and where it puts what it has to say."""

    stats: EditStats
    counts: Counter[CountOf]  # of all steps
    records: Counter[str]  # to be written, by split
    splits: list[str]  # those, and the splits that ended up empty
    before: Types  # as the step's pass began
    after: Types
    warnings: list[str]
    manifest: dict[str, Any]
    config: Config
    documents: dict[str, bytes]  # that rounds left; those that stay are published, by their paths
    lineage: Lineage
    filled_splits: set[str]  # that had records, and that no step was meant to empty


class Step:
    spec_type: ClassVar[Any]  # what pydantic validates its value in a config against
    reasons: tuple[str, ...] = ()  # for which it drops records, as the manifest lists them
    counts: ClassVar[tuple[str, ...]] = ()  # what else its entry in the manifest has
    needs_all_features = False  # so it cannot run in the scan, which knows only the first records
    keeps_types = False  # it changes no feature's type, and adds none
    needs_records = False  # with it, rows cannot move as Arrow from one columnar format to another
    takes_passengers = False  # it gets the columns that no other step names as Arrow, and gives them back so
    compares_records = False  # as wholes
    carries_float64 = False  # its results may be float64, even on the way to Examples
    makes_several = False  # records of one, as far as the config shows
    reads_every_feature = False
    reads_only_lengths = False  # of lists, until it folds them
    reshapes = False  # its records are not the ones that it got, one for one
    growth = 1  # a guess of how many records it makes of each, which decides only how the work is cut
    reads_weight = True  # a weight that `resample` wrote before must be a feature by then
    padding: ClassVar[dict[str, int]] = {}  # what the loaders pad its features with, where that is not 0

    def __init__(self, spec: Any, position: Position) -> None:
        self.spec = spec
        self.position = position
        self.where = position.where
        self.name = position.config.name
        self.number = position.number
        self.id = 0  # among all steps; an item of the config may make several

    @classmethod
    def from_spec(cls, spec: Any, position: Position) -> list["Step"]:
        return [cls(spec, position)]

    @property
    def seed(self) -> int:
        """A repeated step draws afresh."""
        given = getattr(self.spec, "seed", None)
        seed: int = self.position.seed if given is None else given
        return step_seed(seed, "again", self.position.earlier) if self.position.earlier else seed

    def digests(self, storage: Storage) -> dict[str, str | None]:
        """Of the files that decide its result, apart from the input. None stands for code that cannot be seen."""
        found: dict[str, str | None] = {}
        for value in sections_in(self.spec):
            if isinstance(value, Function):
                found |= UserFunction.find(value, self.where, storage, self.position.written).digests
            elif isinstance(value, Section) and (table := getattr(value, "table", None)):
                found[table] = table_digest(table, storage)
        return found

    def listings(self, storage: Storage, written: Sequence[str]) -> dict[str, str | None]:
        """Likewise of the folders in which records name files, without what is `written` there.

        A part does not depend on these, but on its `EditStats.files_read`.
        """
        return {}

    def reads_whole(self, columns: Collection[str], storage: Storage) -> set[str]:
        """Those of the input's columns that it needs in one piece, if they are nested."""
        found: set[str] = set()
        for value in sections_in(self.spec):
            if isinstance(value, Function):
                args = value.args
                if args is None:
                    args = UserFunction.find(value, self.where, storage, self.position.written).parameters()
                takes_record = value.args is None and len(args) == 1 and args[0] not in columns
                found.update(columns if takes_record else args)
        return found

    def name_after(self, column: str) -> str | None:
        """What it calls a column, or None if it gives that name to another."""
        return column

    def needs_fields_of(self, column: str, kind: Any) -> bool:
        """Whether a nested column of this type must be opened into features before it."""
        return not self.keeps_types and names_a_field(names_in(self.spec), column, kind, or_whole=True)

    def whole_type_after(self, column: str, kind: Any) -> Any:
        """Of a nested column of this type that it gets whole."""
        return kind

    def preceded_by(self, earlier: list["Step"], source: Source, may_insert: bool) -> list["Step"]:
        """The steps before it, with any that it needs there. Without `may_insert`, those can only come last."""
        return earlier

    def suited_to(self, setup: Setup, types: Types) -> "Step":
        """Itself, or a step that gives the same result in a way that suits these files better."""
        return self

    def prepare(self, setup: Setup, types: Types) -> None:
        pass

    def bind(self, types: Types) -> None:
        pass

    def settle(self, types: Types, stats: EditStats) -> None:
        """Says what only its results could show of the types."""

    def trace(self, lineage: Lineage, stats: EditStats) -> None:
        pass

    def conclude(self, conclusion: Conclusion) -> None:
        pass

    def counted(self, conclusion: Conclusion, what: str, rule: str = "") -> int:
        return conclusion.counts[CountOf(self.number, what, rule)]


def names_in(spec: Any) -> list[str]:
    """Every text in a step's config that could be the name of a feature."""
    values = list(sections_in(spec))
    keys = [key for value in values if isinstance(value, dict) for key in value]
    return [name for name in (*values, *keys) if isinstance(name, str)]


def names_a_field(names: Iterable[str], column: str, kind: Any, or_whole: bool = False) -> bool:
    """Whether one of these names or globs stands for a field of the nested column."""
    fields = [label for label, _ in column_types(column, kind) if label != column]
    return any(
        name.startswith(f"{column}/") or (or_whole and name == column) or fnmatch.filter(fields, name) for name in names
    )


def opens_column(columns: Columns, column: str, kind: Any) -> bool:
    """A nested column that only loses some of its fields stays whole."""
    if names_a_field([*(columns.keep or ()), *columns.rename], column, kind):
        return True
    dropped = columns.drop or ()
    return names_a_field(dropped, column, kind) and not stays_nested(column, kind, dropped)


class RecordStep(Step):
    """It looks at one record at a time. Such steps in a row share one pass."""

    # None if it only drops records, or gives them a few bytes, which the ledger holds. Otherwise its pass writes parts:
    # of the features that it `computed`, or of whole `records`.
    writes: Literal["computed", "records"] | None = None
    needs_settled_types = False  # it must know exactly what earlier steps gave, so it cannot follow them in a pass
    ends_pass = False  # only its results show what features there are
    most_records = 1 << 30  # in one part
    batch_size: int | None = None  # of the batches that it wants
    holds_gil = False  # it runs Python for each record, so threads would only take turns
    loads_model = False  # so its tasks go to worker processes from the start

    def apply(self, batch: WorkingBatch) -> Iterable[WorkingBatch] | None:
        """Changes `batch`, or returns the batches that take its place. A fault in a record is a RowError."""
        raise NotImplementedError

    def matched(self, numbers: Array) -> Array:
        """For `why`: the identities of the records that it meant by these `matches` of `WorkingBatch.drop`."""
        raise NotImplementedError

    def for_other_input(self, names: Container[str]) -> "RecordStep | None":
        """The part of it that computes these features, if any, so that `exclude` can give another input its key."""
        return None

    def identity(self) -> object:
        """What else decides its result once it is bound, beside its config, its files and its features' types."""
        return None

    def record_identities(self, records: Any, at: slice) -> Iterable[object]:
        """Likewise for some rows of a `Rereading`, beside their bytes."""
        return ()


Round: TypeAlias = Ranking | Callable[[Ledger], Ledger]


class Select(Step):
    """It decides on ledgers, by columns that the pass before it evaluated. No record moves."""

    each_copy = False  # it decides about each copy of a record, and not about all at once
    ends_pass = False  # later steps must see what it did before they evaluate anything
    divides = False  # it moves records to other splits
    records_per_key: float = 1  # a guess, which decides among how many partitions its keys are spread
    copies = False  # it is sure to, or meant to, write some records several times
    needs_intact_records = False  # one that is skipped as damaged later would spoil what it decided
    tallies: str | None = None  # the column whose keys the manifest counts
    key: Sequence[str | Function] = ()  # the rules of that column, or of the key that it works by
    learns: str | None = None  # how to mean it, if what it takes from all records would leak across a later split
    splits: frozenset[str] = frozenset()  # that it resamples, and that are therefore shuffled

    @property
    def keeps_relatives(self) -> bool:
        """Whether it divides records, and the config has not said which of them belong together."""
        return False

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        """Columns for the ledger, with a value for each of `batch.rows`."""
        return {}

    def rounds(self) -> list[Round]:
        """Each gets the ledger with those columns. This is called at the launcher, on a step that is not bound."""
        raise NotImplementedError

    def notice(self, keys: float) -> str | None:
        """What the user should hear before the scan starts, if the step may get this many keys."""
        return None

    def entering(self, ledger: Ledger) -> Ledger:
        """Before the first round, the step's own columns lose their prefix."""
        ledger = replace(ledger, step=self.number)
        ledger = with_copies_apart(ledger) if self.each_copy and not ledger.failure else ledger
        return replace(
            ledger, columns={name.removeprefix(f"{self.id}."): blob for name, blob in ledger.columns.items()}
        )

    def leaving(self, ledger: Ledger) -> Ledger:
        return ledger.changed(*(name for name in ledger.columns if not _LASTING.fullmatch(name)))


# The columns that outlast a step: the ledger's own, and those of later steps.
_LASTING = re.compile(
    r"file|record|traced_record|piece|offset|size|crc|part|stored_offset|split|copies|written_weight|original|origin"
    r"|(full_|computed|tally_|learnt_|[0-9]+\.).*"
)
