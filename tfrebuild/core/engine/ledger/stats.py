"""What the passes learn apart from the ledger. Merging is associative and commutative."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.execution.elements import Element
from tfrebuild.core.engine.profile.request import Profile
from tfrebuild.core.formats.batch import Damage
from tfrebuild.core.records.stats import Schema, merge_schemas, shifted


@dataclass(frozen=True)
class ScanStats(Element):
    schema: Schema = field(default_factory=Schema)
    file_records: Counter[int] = field(default_factory=Counter)  # intact ones
    damage: list[tuple[int, Damage]] = field(default_factory=list)  # with the file's number
    profile: Profile = field(default_factory=Profile)
    steps: dict[int, EditStats] = field(default_factory=dict)  # by the step's id
    lists: set[str] = field(default_factory=set)  # the features that are, though their lengths may not show it

    @property
    def damaged(self) -> int:
        return sum(damage.lost for _, damage in self.damage)

    def of_step(self, step: int) -> EditStats:
        return self.steps.get(step) or EditStats()

    def damage_in_order(self) -> list[Damage]:
        """What the scan met, and then what steps did."""
        later = (damage for stats in self.steps.values() for damage in stats.damage)
        scanned = sorted(self.damage, key=lambda item: (item[0], item[1].offset))
        return [
            *(damage for _, damage in scanned),
            *sorted(later, key=lambda each: (each.path, each.record, each.cause)),
        ]

    def for_types(self) -> "ScanStats":
        """Without the lists of damage, which grow with the data, and which only the plan reads."""
        return replace(self, damage=[], steps={step: replace(stats, damage=[]) for step, stats in self.steps.items()})

    def starting_at(self, record: int) -> "ScanStats":
        """For a range that turned out to start at this record of its file."""
        damage = [(file, replace(span, record=span.record + record)) for file, span in self.damage]
        return replace(self, schema=shifted(self.schema, record), damage=damage, profile=self.profile.shifted(record))


def merge_stats(parts: Iterable[ScanStats]) -> ScanStats:
    schema = Schema()
    merged = ScanStats()
    for part in parts:
        schema = merge_schemas(schema, part.schema)
        merged.profile.add(part.profile)
        merged.file_records.update(part.file_records)
        merged.lists.update(part.lists)
        merged.damage.extend(part.damage)
        for step, stats in part.steps.items():
            merged.steps.setdefault(step, EditStats()).add(stats)
    return replace(merged, schema=schema)
