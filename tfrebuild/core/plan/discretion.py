"""What a config drops is in no file of the output. This takes it out of the manifest, which the other files show."""

import re
from dataclasses import dataclass
from typing import Any, Self

from tfrebuild.core.config.hidden import config_digest
from tfrebuild.core.config.model import Columns
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.passes.lineage import Lineage, names_read
from tfrebuild.core.inputs.manifest import Manifest
from tfrebuild.core.plan.settings import PlanSettings
from tfrebuild.core.plan.shown_config import without_dropped_values
from tfrebuild.core.records.leaves import with_parents

_QUOTES_SOMETHING = re.compile(r"""(?<!\w)b?['"]""")
_NAMED_FILE = re.compile(r"^the file .*(?= for .* is not there$)", re.DOTALL)  # its path was made of a record's values


def traced(settings: PlanSettings, stats: ScanStats) -> Lineage:
    program = settings.program
    columns = settings.config.columns
    # Where rows move as Arrow, only the columns that rules read are seen as features.
    unseen = sorted(settings.column_names) if settings.rows else []
    lineage = Lineage([*stats.schema.labels(), *unseen, *program.scan.before.passengers])
    for number in range(len(program.passes)):
        for step in program.bound(number, stats).steps.all_steps:
            lineage.begin_step()
            step.trace(lineage, stats.of_step(step.id))
    types = program.last(stats)
    labels = {*types.labels(), *unseen, *types.passengers, *filter(None, [types.weight_name])}
    by_feature = settings.opened_columns(labels) if settings.rows else types.by_feature(columns)
    columns = (columns if settings.rows else by_feature).opened(labels)
    written = {label for label in labels if _keeps(columns, label, by_struct=bool(settings.rows))}
    lineage.end({label: by_feature.rename.get(label, label) for label in written})
    return lineage


def _keeps(columns: Columns, label: str, by_struct: bool) -> bool:
    names = with_parents(label) if by_struct else [label]
    return (any if columns.keep else all)(map(columns.keeps, names))


@dataclass(frozen=True)
class Discretion:
    config: dict[str, Any]  # without the values of dropped features
    digest: str | None  # of the whole config, if something is left out of it
    hides_keys: bool
    hides_strata: bool
    hides_quotations: bool  # in warnings, since any may be a dropped value

    @classmethod
    def of(cls, settings: PlanSettings, stats: ScanStats, lineage: Lineage, config: dict[str, Any]) -> Self:
        program = settings.program

        def is_dropped(column: str) -> bool:
            if (step := program.tallying(column)) is None:
                return False
            number = next(number for number, each in enumerate(program.passes) if step in each.selects)
            types = program.bound(number, stats).after
            return lineage.is_dropped(names_read(types.compiled(part, step.where) for part in step.key), step.id)

        shown = without_dropped_values(config, program.steps, lineage)
        return cls(
            shown,
            None if shown == config else config_digest(config),
            is_dropped("key" if program.tallying("key") else "stratum"),
            is_dropped("stratum"),
            lineage.loses_values(),
        )

    def stored(self, manifest: Manifest) -> Manifest:
        stored: Manifest = {**manifest, "config": self.config}
        stored.pop("near_duplicates", None)  # they quote records that were dropped
        if self.digest:
            stored["config_digest"] = self.digest
        if self.hides_quotations:
            stored["warnings"] = [text for text in manifest["warnings"] if not _QUOTES_SOMETHING.search(text)]
            stored["damage"] = [
                span | {"cause": _NAMED_FILE.sub("the file", span["cause"])} for span in manifest["damage"]
            ]
        if self.hides_keys:
            stored["splits"] = {
                name: {**split, "keys": [], "keys_omitted": split["keys_omitted"] + len(split["keys"])}
                for name, split in manifest["splits"].items()
            }
        return stored
