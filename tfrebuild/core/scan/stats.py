"""What a scan learns apart from the ledger. Merging is associative and commutative."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tfrebuild.core.edits.stats import EditStats
from tfrebuild.core.execution.elements import Element
from tfrebuild.core.formats.batch import Damage
from tfrebuild.core.profile.request import Profile
from tfrebuild.core.schema.stats import Schema, merge_schemas, shifted


@dataclass(frozen=True)
class ScanStats(Element):
    schema: Schema = field(default_factory=Schema)
    file_records: Counter[int] = field(default_factory=Counter)  # intact ones
    damage: list[tuple[int, Damage]] = field(default_factory=list)  # with the file's number
    profile: Profile = field(default_factory=Profile)
    edited: EditStats = field(default_factory=EditStats)

    @property
    def damaged(self) -> int:
        return sum(damage.lost for _, damage in self.damage)

    def damage_in_order(self) -> list[Damage]:
        return [
            damage
            for _, damage in sorted(self.damage + self.edited.undecoded, key=lambda item: (item[0], item[1].offset))
        ]

    def starting_at(self, record: int) -> "ScanStats":
        """For a range that turned out to start at this record of its file."""
        damage = [(file, replace(span, record=span.record + record)) for file, span in self.damage]
        kinds = {
            name: {kind: (file, replace(place, record=place.record + record)) for kind, (file, place) in own.items()}
            for name, own in self.edited.first_of_kind.items()
        }
        edited = replace(self.edited, first_of_kind=kinds)
        schema, profile = shifted(self.schema, record), self.profile.shifted(record)
        return replace(self, schema=schema, damage=damage, profile=profile, edited=edited)


def merge_stats(parts: Iterable[ScanStats]) -> ScanStats:
    schema, profile, edited = Schema(), Profile(), EditStats()
    file_records: Counter[int] = Counter()
    damage: list[tuple[int, Damage]] = []
    for part in parts:
        schema = merge_schemas(schema, part.schema)
        profile.add(part.profile)
        file_records.update(part.file_records)
        damage += part.damage
        edited.add(part.edited)
    return ScanStats(schema, file_records, damage, profile, edited)
