"""The end of a user's pipeline."""

import os
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tfrebuild.core.config.load import load_config
from tfrebuild.core.config.model import Columns
from tfrebuild.core.config.steps import StepConfig
from tfrebuild.core.engine.compiler import steps_of
from tfrebuild.core.engine.execution.elements import Failure
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.step import Position, RecordStep
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.manifest import Manifest
from tfrebuild.core.outputs.commit import Committed
from tfrebuild.core.outputs.destination import Destination
from tfrebuild.core.plan.preparing import through_features, with_arrow_types
from tfrebuild.transforms.apply import Composite, flat_map
from tfrebuild.transforms.boundary import AnyRecords, to_ledgers
from tfrebuild.transforms.context import context_of
from tfrebuild.transforms.dataset import write_dataset
from tfrebuild.transforms.steps import with_steps


def _manifest(destination: Destination, result: Committed | Failure) -> list[Manifest]:
    destination.tidy()
    if isinstance(result, Failure):
        raise result.error
    return [result.manifest]


@beam.typehints.with_input_types(AnyRecords)
class WriteShards(Composite):
    """Writes a rebuilt dataset, and gives its manifest. Takes the keys of the config's `output` as arguments."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        seed: int = 0,
        schema: dict[str, Any] | None = None,
        columns: dict[str, Any] | None = None,
        **output: Any,
    ) -> None:
        super().__init__()
        self._overwrite = overwrite
        self._sections = {"output": {"path": path, **output}, "seed": seed, "schema": schema, "columns": columns}

    def expand(self, pcoll: PCollection[AnyRecords]) -> PCollection[dict[str, Any]]:
        write_config = load_config(self._sections, needs=["output"])
        ledgers = to_ledgers(pcoll, needs_order=True)
        assert write_config.output is not None
        if write_config.output.rejects:
            raise ConfigError(
                "WriteShards does not see what earlier steps dropped, so it has no rejects.\nUse `tfrebuild.rebuild`."
            )
        context = context_of(ledgers)
        sections = {
            "output": write_config.output,
            "seed": write_config.seed,
            "columns": write_config.columns,
            "types": context.types_with(write_config.types),
        }
        config = context.config.model_copy(update=sections)
        destination = Destination(context.source.storage, write_config.output.path, self._overwrite)
        destination.require_replaceable()
        source = with_arrow_types(config, context.source, steps_of(config), can_carry=False)
        hidden = through_features(config, source, context.probe)
        if config.skips_damage and (
            write_config.columns != Columns() or format_named(write_config.output.format).columnar
        ):
            hidden.append(RequireExamples(None, Position(StepConfig("filter", None), -1, "input", 0)))
        result = write_dataset(with_steps(ledgers, config, source, hidden), destination)
        return flat_map(result, "Manifest", partial(_manifest, destination), dict[str, Any])


class RequireExamples(RecordStep):
    """Drops what is no Example, as the scan of a whole job does where the output needs features."""

    def bind(self, types: Types) -> None:
        types.reads_whole_records = True

    def apply(self, batch: WorkingBatch) -> None:
        pass
