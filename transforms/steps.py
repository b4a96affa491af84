"""A public transform for each step. Each appends its step to the config so far, and the compiler does the rest."""

import atexit
import shutil
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions
from apache_beam.pvalue import PCollection

from tfrebuild.core.config.load import load_config
from tfrebuild.core.config.model import Config
from tfrebuild.core.engine.compiler import steps_of
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.passes.step import Step
from tfrebuild.core.inputs.sidecars import declared_names
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.plan.preparing import compile_steps
from tfrebuild.core.steps.split import Split as SplitStep
from tfrebuild.transforms.apply import Composite, flat_map
from tfrebuild.transforms.boundary import AnyRecords, require_splits, to_ledgers, to_records
from tfrebuild.transforms.context import context_of, with_context
from tfrebuild.transforms.passes import apply_passes
from tfrebuild.transforms.records import Records
from tfrebuild.transforms.upstream import without_pieces


def with_steps(
    ledgers: PCollection[Ledger], config: Config, source: Source, hidden: Sequence[Step] = ()
) -> PCollection[Ledger]:
    """Applies those of the config's steps that have not run yet, and then the `hidden` ones."""
    context = context_of(ledgers)
    sidecars = replace(source.dataset.sidecars, names=declared_names(config, source.dataset, source.storage))
    source = replace(source, dataset=replace(source.dataset, sidecars=sidecars))
    compiled = compile_steps(config, source, context.probe, [*steps_of(config), *hidden], is_whole_job=False)
    folder = context.parts_folder or config.cache
    if compiled.program.writes_parts and not folder:
        folder = _temporary_folder(ledgers.pipeline)
    # A PCollection may feed several transforms, so each gives the ledgers a context of its own.
    branch = flat_map(ledgers, "Ledgers", _itself, Ledger)
    with_context(branch, replace(context, config=config, source=source, compiled=compiled, parts_folder=folder))
    return apply_passes(branch, len(context.program.passes) if context.compiled else 1)


def _itself(ledger: Ledger) -> list[Ledger]:
    return [ledger]


def _temporary_folder(pipeline: beam.Pipeline) -> str:
    if shared := pipeline.options.view_as(GoogleCloudOptions).temp_location:
        return f"{shared.rstrip('/')}/tfrebuild-{uuid.uuid4().hex}"
    folder = tempfile.mkdtemp(prefix="tfrebuild-parts-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@beam.typehints.with_input_types(AnyRecords)
class _Step(Composite):
    name: ClassVar[str]  # in a config
    needs_order: ClassVar[bool] = True

    def __init__(self, value: Any, schema: dict[str, Any] | None) -> None:
        super().__init__()
        self._sections = {"steps": [{self.name: value}], "schema": schema}

    def expand(self, pcoll: PCollection[AnyRecords]) -> PCollection[Records]:
        step_config = load_config(self._sections, needs=())
        ledgers = to_ledgers(pcoll, self.needs_order)
        if any(isinstance(step, SplitStep) and step.keeps_relatives for step in steps_of(step_config)):
            ledgers = without_pieces(ledgers)
        context = context_of(ledgers)
        if not context.config.input and (named := getattr(step_config.steps[0].spec, "splits", None)):
            require_splits(ledgers, f"{self.name}.splits", named)
        steps = (*context.config.steps, *step_config.steps)
        config = context.config.model_copy(update={"steps": steps, "types": context.types_with(step_config.types)})
        return to_records(with_steps(ledgers, config, context.source), len(context.config.steps))


class _WithValue(_Step):
    """It takes what the step takes in a config."""

    def __init__(self, value: Any, /, *, schema: dict[str, Any] | None = None) -> None:
        super().__init__(value, schema)


class _WithKeys(_Step):
    """It takes the step's keys in a config as arguments."""

    def __init__(self, *, schema: dict[str, Any] | None = None, **keys: Any) -> None:
        super().__init__(keys, schema)


class _Seeded(_Step):
    """It takes the step's keys in a config as arguments, and a seed."""

    def __init__(self, *, seed: int = 0, schema: dict[str, Any] | None = None, **keys: Any) -> None:
        super().__init__(keys | {"seed": seed}, schema)


class Sample(_Step):
    """Keeps a share of each split, such as 0.01, or a number of its records."""

    name = "sample"

    def __init__(self, size: float, *, seed: int = 0, schema: dict[str, Any] | None = None) -> None:
        super().__init__({"size": size, "seed": seed}, schema)


class Join(_WithKeys):
    name = "join"


class Derive(_WithValue):
    name = "derive"


class Prune(_WithKeys):
    name = "prune"


class FilterRecords(_Step):
    """Keeps the records for which `filter` holds: an expression, or a function as in the config."""

    name = "filter"
    needs_order = False

    def __init__(self, filter: Any, *, schema: dict[str, Any] | None = None) -> None:
        super().__init__(filter, schema)


class Exclude(_WithKeys):
    name = "exclude"


class Dedupe(_Step):
    """Keeps one of equal records, or of those that share `key`. It takes the step's other keys as arguments too."""

    name = "dedupe"

    def __init__(self, key: Any = True, *, schema: dict[str, Any] | None = None, **keys: Any) -> None:
        is_short = not keys and isinstance(key, bool | str)
        long_form = keys if key is True else keys | {"key": key}
        super().__init__(key if is_short else long_form, schema)


class Split(_Seeded):
    name = "split"


class Resample(_Seeded):
    name = "resample"


class EditImages(_WithValue):
    name = "images"


class MapRecords(_Step):
    """Passes each record through a function, a class's instance or a `ModelHandler`; or with `batched`, each batch."""

    name = "map"

    def __init__(
        self,
        function: Any,
        *,
        batched: bool = False,
        batch_size: int | None = None,
        schema: dict[str, Any] | None = None,
    ) -> None:
        super().__init__({"python": function, "batched": batched or None, "batch_size": batch_size}, schema)


class Chat(_Step):
    """Adds `input_ids` and `labels`. `model` is the config's `with`; it takes the step's other keys as arguments."""

    name = "chat"
    needs_order = False

    def __init__(self, model: Any, *, schema: dict[str, Any] | None = None, **keys: Any) -> None:
        super().__init__(keys | {"with": model}, schema)


class Columns(_WithKeys):
    name = "columns"


class Explode(_WithKeys):
    name = "explode"


class Window(_WithKeys):
    name = "window"


class Group(_WithKeys):
    name = "group"


class Pack(_Seeded):
    name = "pack"


class Aggregate(_WithKeys):
    name = "aggregate"


class Vocabulary(_WithValue):
    name = "vocabulary"
