"""What the steps of a config have in common as PTransforms."""

from dataclasses import replace
from typing import Any, ClassVar

import apache_beam as beam

from tfrebuild.core.config.edits import AllOf
from tfrebuild.core.config.load import load_config
from tfrebuild.core.config.model import Config
from tfrebuild.core.plan.prepare import compile_scan, weighed_splits
from tfrebuild.transforms.boundary import Accepted, OrderByDigest, to_ledgers, to_records
from tfrebuild.transforms.context import context_of, has_context, with_context
from tfrebuild.transforms.scan import evaluate_rules


def _with_step(config: Config, section: str, value: Any) -> Config:
    """What the manifest will say was done. Several filters become named ones."""
    if section == "filter" and config.filter:
        rules = [
            rule
            for given in (config.filter, value)
            for rule in (given.all.values() if isinstance(given, AllOf) else [given])
        ]
        value = AllOf(all={f"step{number:03d}": rule for number, rule in enumerate(rules)})
    return config.model_copy(update={section: value})


@beam.typehints.with_input_types(Accepted)
class Step(beam.PTransform):
    """In `tfrebuild run` the scan has evaluated the step's rules. Anywhere else, the step reads the records itself."""

    section: ClassVar[str]  # of the config
    needs_order: ClassVar[bool] = True

    def __init__(self, value: Any, seed: int = 0, schema: dict[str, Any] | None = None) -> None:
        super().__init__()
        self._sections = {self.section: value, "seed": seed, "schema": schema}

    def on_ledgers(self, ledgers: Any, config: Config) -> Any:
        """Ledgers, with their lineage."""
        raise NotImplementedError

    def expand(self, pcoll: Any) -> Any:
        own = load_config(self._sections, needs=())
        if has_context(pcoll) and context_of(pcoll).rules is not None:
            return self.on_ledgers(pcoll, own)
        ledgers = to_ledgers(pcoll, self.section)
        if self.needs_order and not context_of(ledgers).placed:
            ledgers = ledgers | OrderByDigest()
        context = context_of(ledgers)
        context = replace(context, config=_with_step(context.config, self.section, getattr(own, self.section)))
        own = own.model_copy(update={"types": context.types_with(own.types)})
        scan = compile_scan(own, context.source, context.probe, weighed_splits(context.config, context.input_splits))
        done = self.on_ledgers(evaluate_rules(with_context(ledgers, context), scan), own)
        return to_records(done, context_of(done))
