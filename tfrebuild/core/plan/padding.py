"""Which of the output's features are to be padded with something other than 0, for the manifest to tell the loaders."""

from collections.abc import Container, Iterator

from tfrebuild.core.engine.passes.lineage import Lineage, Values
from tfrebuild.core.plan.settings import PlanSettings


def padding_of(settings: PlanSettings, lineage: Lineage, written: Container[str]) -> dict[str, int]:
    """It follows the values through copies, renames, slices and changes, from a step or from an input's manifest."""
    given = [(lineage.of(name, 0), value) for name, value in settings.dataset.sidecars.padding.items()]
    for step in settings.program.steps:
        given += [(lineage.of(name, step.id + 1), value) for name, value in step.padding.items()]
    found: dict[str, int] = {}
    for label, name in lineage.output_names.items() if given else ():
        earlier = list(_earlier(lineage.of(label))) if name in written else []
        for values, value in given:
            if values in earlier:
                found[name] = value
    return dict(sorted(found.items()))


def _earlier(values: Values | None) -> Iterator[Values]:
    while values:
        yield values
        values = values.sources[0] if values.is_slice and values.sources else values.replaces
