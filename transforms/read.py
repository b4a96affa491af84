"""The start of a user's pipeline."""

import warnings
from typing import Any

from apache_beam.pvalue import PBegin, PCollection

from tfrebuild.core.config.input import Input
from tfrebuild.core.config.load import load_config
from tfrebuild.core.engine.passes.record_pass import Pass
from tfrebuild.core.engine.scan.scan import Scan
from tfrebuild.core.expressions.rules.probe import Probe
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.plan.tuning import Tuning
from tfrebuild.storage.remote import BeamStorage
from tfrebuild.transforms.apply import Composite
from tfrebuild.transforms.boundary import to_records
from tfrebuild.transforms.context import BuildContext
from tfrebuild.transforms.list_inputs import ListInputs
from tfrebuild.transforms.records import Records
from tfrebuild.transforms.scan import ScanRecords


class ReadTFRecords(Composite):
    """Reads a dataset, checking every checksum. `input` is what the config's `input` takes."""

    def __init__(
        self, input: Any, *, split: str | None = None, schema: dict[str, Any] | None = None, cache: str | None = None
    ) -> None:
        super().__init__()
        section = input if split is None else {**Input.long_form(input), "only": [split]}
        self._sections = {"input": section, "schema": schema, "cache": cache}

    def expand(self, begin: PBegin) -> PCollection[Records]:
        config = load_config(self._sections, needs=["input"])
        source = Source.open(config, BeamStorage.of(begin.pipeline))
        for warning in source.dataset.warnings:
            warnings.warn(warning, stacklevel=2)
        probe = Probe(source)
        tuning = Tuning()
        context = BuildContext(config, source, probe, tuning, source.units(tuning.bytes_per_unit(probe)))
        scan = Scan(source.read_options, Pass(), widening=True)  # a later step may ask to widen
        return to_records(begin | ListInputs(context) | ScanRecords(scan))
