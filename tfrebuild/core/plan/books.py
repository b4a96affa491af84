"""Accounts for every record: read, made, copied, merged, dropped or written."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from tfrebuild.core.config.model import Config
from tfrebuild.core.config.steps import step_class
from tfrebuild.core.engine.compiler import Program
from tfrebuild.core.engine.ledger.ledger import CountOf
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.selection.serialized import EARLIER_STEPS
from tfrebuild.core.errors import RebuildError
from tfrebuild.core.inputs.manifest import ALWAYS_LISTED, DROP_REASONS, StepEntry
from tfrebuild.core.plan.tally import Tally


@dataclass(frozen=True)
class Books:
    read: int
    counts: Counter[CountOf]
    dropped: Counter[str]  # by every reason that the manifest lists
    steps: list[StepEntry]

    @classmethod
    def of(cls, config: Config, program: Program, stats: ScanStats, tallies: list[Tally], written: int) -> "Books":
        counts: Counter[CountOf] = Counter()
        for tally in tallies:
            counts.update(tally.counts)
        by_step: dict[int, Counter[str]] = defaultdict(Counter)
        dropped = Counter(damaged=stats.damaged)
        for (step, what, _), count in counts.items():
            by_step[step][what] += count
            dropped[what] += count
        listed = {*ALWAYS_LISTED, *(reason for step in program.steps for reason in step.reasons), *(+dropped)}
        steps = list[StepEntry]()
        records = stats.schema.records + _change(by_step[-1])
        for number, each in enumerate(config.steps):
            step_counts = by_step[number]
            records_out = records + _change(step_counts)
            steps.append({"step": each.name, "records_in": records, "records_out": records_out})
            records = records_out
            if "items_dropped" in step_class(each.name).counts:
                steps[-1]["items_dropped"] = step_counts["items_dropped"]
            if step_counts["items_packed"]:
                steps[-1]["fill"] = round(step_counts["items_packed"] / (step_counts["made"] * each.spec.length), 4)
        if records != written:
            raise RebuildError(f"the steps leave {records:,} records, but {written:,} were found.\nRun again.")
        read = stats.schema.records + stats.damaged + by_step[EARLIER_STEPS].total()
        return cls(
            read, counts, Counter({reason: dropped[reason] for reason in DROP_REASONS if reason in listed}), steps
        )

    def total(self, what: str) -> int:
        return sum(count for key, count in self.counts.items() if key.what == what)


def _change(counts: Counter[str]) -> int:
    return counts["copies"] + counts["made"] - counts["merged"] - sum(counts[reason] for reason in DROP_REASONS)
