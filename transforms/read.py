"""The start of a user's pipeline."""

import warnings
from typing import Any

import apache_beam as beam

from tfrebuild.core.config.load import load_config
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.plan.tuning import Tuning
from tfrebuild.core.rules.probe import Probe
from tfrebuild.core.rules.ruleset import RuleSet
from tfrebuild.core.scan.scan import Scan
from tfrebuild.storage.remote import BeamStorage
from tfrebuild.transforms.boundary import to_records
from tfrebuild.transforms.context import BuildContext
from tfrebuild.transforms.list_inputs import ListInputs
from tfrebuild.transforms.scan import ScanRecords


class ReadTFRecords(beam.PTransform):
    """Reads a dataset, checking every checksum. `input` is what the config's `input` takes."""

    def __init__(self, input: Any, *, split: str | None = None, schema: dict[str, Any] | None = None) -> None:
        super().__init__()
        self._sections, self._split = {"input": input, "schema": schema}, split

    def expand(self, begin: Any) -> Any:
        config = load_config(self._sections, needs=["input"])
        source = Source.open(config, BeamStorage.of(begin.pipeline))
        source = source if self._split is None else source.only(self._split)
        for warning in source.dataset.warnings:
            warnings.warn(warning, stacklevel=2)
        probe, tuning = Probe(source), Tuning()
        context = BuildContext(config, source, probe, tuning, source.units(tuning.bytes_per_unit(probe)))
        scan = Scan(source.read_options, RuleSet(), widening=True)  # a later step may ask to widen
        return to_records(begin | ListInputs(context) | ScanRecords(scan), context)
