"""What is known of records that have passed through a transform of the user's own, such as `beam.Flatten`."""

from collections import defaultdict
from dataclasses import replace
from itertools import takewhile

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tfrebuild.core import warnings
from tfrebuild.core.config.model import Declaration
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.trail import UNCOUNTABLE
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.fold import Fold
from tfrebuild.core.engine.passes.settling import types_of_input
from tfrebuild.core.engine.passes.step import Select
from tfrebuild.core.errors import ConfigError, listed
from tfrebuild.core.formats.files import Dataset, Sidecars
from tfrebuild.core.records.class_names import ClassNames, Names, new_numbers, united
from tfrebuild.core.steps.split.rounds import RELATIVES_REMEDY
from tfrebuild.transforms.apply import flat_map
from tfrebuild.transforms.coders import declare
from tfrebuild.transforms.context import BuildContext, context_of, with_context


def dataset_after(upstream: list[BuildContext], are_unchanged: bool) -> Dataset:
    """A transform can choose among `Records`, but not change them, so then what their values mean still holds."""
    types = list(map(_types, upstream))
    _class_names([each.guessed() for each in types])
    dataset = Dataset(holds_pieces=any(map(_has_relatives, upstream)), holds_figures=any(map(_has_figures, upstream)))
    if not are_unchanged:
        return dataset
    _require_same_vocabularies(upstream, types)
    units = defaultdict(set)
    declarations: dict[str, set[Declaration]] = defaultdict(set)
    for each in types:
        for label in {*each.features, *each.given} - each.dropped:
            if unit := each.unit_of(label):
                units[label].add(unit)
            if (said := each.of(label).declaration) and said.shape == (None,) and not said.content:
                declarations[label].add(said)
    lists = {label: next(iter(said)) for label, said in declarations.items()}
    return replace(dataset, sidecars=Sidecars(ClassNames(_class_names(types)), lists, units=dict(units)))


def left_behind(upstream: list[BuildContext], dataset: Dataset) -> tuple[str, ...]:
    """Warnings for the manifest. Nothing shows that a user's own transform keeps what the numbers mean."""
    lost = {}
    for context in upstream:
        if any(not vocabulary.source for spec in context.config.specs("vocabulary") for vocabulary in spec.values()):
            lost["vocabularies"] = "apply Vocabulary after it"
        if _types(context).guessed().class_names().keys() - dataset.sidecars.names.stored.keys():
            lost["class names"] = "the output has only those that WriteShards' `schema` declares"
    return tuple(warnings.left_behind(what, remedy) for what, remedy in lost.items())


def after_functions(upstream: list[BuildContext]) -> tuple[PCollection[Ledger], ...]:
    ledgers = (each.ledgers for each in upstream if each.config.specs("map"))
    return (*ledgers, *(earlier for each in upstream for earlier in each.mapped))


def without_pieces(ledgers: PCollection[Ledger]) -> PCollection[Ledger]:
    """The same, once it is known that no function before a user's transform made several records of one."""
    context = context_of(ledgers)
    checks = (flat_map(each, f"Pieces{at}", _require_no_pieces, bool) for at, each in enumerate(context.mapped))
    if sides := list(map(beam.pvalue.AsList, checks)):
        return with_context(ledgers | "Checked" >> beam.Map(_first, *sides).with_output_types(declare(Ledger)), context)
    return ledgers


def _require_no_pieces(ledger: Ledger) -> list[bool]:
    if any(count and what in ("made", UNCOUNTABLE) for (_, what, _), count in ledger.counts.items()):
        raise ConfigError(
            "split: MapRecords made several records of one before a transform of your own, and they could land in "
            f"different splits.\n{RELATIVES_REMEDY}"
        )
    return []


def _first(ledger: Ledger, *checks: list[bool]) -> Ledger:
    return ledger


def _types(context: BuildContext) -> Types:
    if context.compiled:
        return context.compiled.types
    return types_of_input(context.config, context.source, context.probe, carries=False)


def _require_same_vocabularies(upstream: list[BuildContext], types: list[Types]) -> None:
    first: dict[str, str] = {}
    for context, after in zip(upstream, types, strict=True):
        for label, digest in context.source.dataset.sidecars.vocabularies.items():
            if label not in after.dropped and first.setdefault(label, digest) != digest:
                raise ConfigError(
                    f"these records have different vocabularies for {label!r}, so one id has two meanings.\n"
                    "Rebuild one input from its source, with the other as `fitted`; or drop that feature."
                )


def _class_names(types: list[Types]) -> dict[str, Names]:
    lists: dict[str, list[Names]] = defaultdict(list)
    for each in types:
        for label, names in each.class_names().items():
            lists[label] += [] if label in each.dropped else [names]
    settled = {label: united(found) for label, found in lists.items() if found}
    for label, every in settled.items():
        for names in lists[label]:
            if new_numbers(names, every) != tuple(range(len(names))):
                raise ConfigError(
                    f"these records number the classes of {label!r} differently: [{listed(lists[label][0])}] and "
                    f"[{listed(names)}].\nDeclare the same `names` in the `schema` of each ReadTFRecords."
                )
    return settled


def _has_relatives(context: BuildContext) -> bool:
    """Whether one record may have become several, which nothing tells apart from others any more."""
    found = context.source.dataset.holds_pieces or context.source.dataset.holds_copies
    for step in context.program.steps if context.compiled else ():
        found = step.makes_several or (found and not (isinstance(step, Fold) and step.key))
    return bool(found)


def _has_figures(context: BuildContext) -> bool:
    """Whether a step has learnt from all records, before any were held out."""
    steps = context.program.steps if context.compiled else []
    undivided = takewhile(lambda step: not step.divides, (step for step in steps if isinstance(step, Select)))
    return context.source.dataset.holds_figures or any(step.learns for step in undivided)
