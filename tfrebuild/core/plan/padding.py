"""Which of the output's features are to be padded with something other than 0, for the manifest to tell the loaders."""

from collections.abc import Container

from tfrebuild.core.passes.lineage import Lineage
from tfrebuild.core.plan.settings import PlanSettings


def padding_of(settings: PlanSettings, lineage: Lineage, written: Container[str]) -> dict[str, int]:
    """It follows the values through copies, renames and changes, from a step or from an input's manifest."""
    given = [(lineage.of(name, 0), value) for name, value in settings.dataset.sidecars.padding.items()]
    for step in settings.program.steps:
        given += [(lineage.of(name, step.id + 1), value) for name, value in getattr(step, "padding", {}).items()]
    columns = settings.config.columns
    found = {}
    for label in filter(columns.keeps, lineage.labels() if given else ()):
        name = columns.rename.get(label, label)
        last = lineage.of(label)
        for values, value in given:
            if name in written and last and values and values in last.with_predecessors():
                found[name] = value
    return dict(sorted(found.items()))
