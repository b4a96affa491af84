"""The end of a user's pipeline."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam

from tfrebuild.core.config.load import load_config
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.execution.elements import Failure
from tfrebuild.core.inputs.manifest import Manifest
from tfrebuild.core.outputs.commit import Committed
from tfrebuild.core.outputs.destination import Destination
from tfrebuild.core.plan.moving_rows import with_declared_derived, with_rows
from tfrebuild.core.plan.prepare import compile_scan
from tfrebuild.transforms.apply import flat_map
from tfrebuild.transforms.boundary import Accepted, OrderByDigest, to_ledgers
from tfrebuild.transforms.commit import Commit
from tfrebuild.transforms.context import context_of, with_context
from tfrebuild.transforms.plan import MakePlan
from tfrebuild.transforms.route import RouteRecords
from tfrebuild.transforms.scan import evaluate_rules
from tfrebuild.transforms.schema import MergeSchemas
from tfrebuild.transforms.write import WriteBlocks


def _manifest(destination: Destination, result: Committed | Failure) -> list[Manifest]:
    destination.tidy()
    if isinstance(result, Failure):
        raise result.error
    return [result.manifest]


@beam.typehints.with_input_types(Accepted)
class WriteShards(beam.PTransform):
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

    def expand(self, pcoll: Any) -> Any:
        own, ledgers = load_config(self._sections, needs=["output"]), to_ledgers(pcoll)
        assert own.output is not None
        if own.output.rejects:
            raise ConfigError(
                "WriteShards does not see what earlier steps dropped, so it has no rejects.\nUse `tfrebuild.rebuild`."
            )
        unscanned = not context_of(ledgers).placed
        ledgers = ledgers | OrderByDigest() if unscanned else ledgers
        context = context_of(ledgers)
        types = context.types_with(own.types)
        config = context.config.model_copy(
            update={"output": own.output, "seed": own.seed, "columns": own.columns, "types": types}
        )
        destination = Destination(context.source.storage, own.output.path, self._overwrite)
        destination.require_replaceable()
        source = with_rows(config, context.source)
        own = with_declared_derived(own.model_copy(update={"types": types}), source)
        scan = compile_scan(own, source, context.probe, frozenset())
        # With `skip`, a scan that needs features drops what is no Example.
        if unscanned or scan.computing or (scan.needs_features and config.skips_damage):
            ledgers = evaluate_rules(ledgers, scan)
        ledgers = with_context(ledgers, replace(context, config=config, source=source, computing=scan.computing))
        plan = (ledgers, ledgers | MergeSchemas()) | MakePlan(destination)
        blocks = (ledgers, plan) | RouteRecords()
        shards = (blocks, plan) | WriteBlocks(destination)
        result = (shards, plan) | Commit(destination)
        return flat_map(result, "Manifest", partial(_manifest, destination), dict[str, Any])
