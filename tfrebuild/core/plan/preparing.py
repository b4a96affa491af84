"""What a config means for an input, and every mistake in it that shows without a pass over the data."""

import re
from dataclasses import dataclass, replace
from typing import Any

from tfrebuild.core.config.model import Columns, Config
from tfrebuild.core.config.steps import StepConfig, step_class
from tfrebuild.core.engine.compiler import Compiler, Program, steps_of, with_needed_steps
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.settling import types_of_input
from tfrebuild.core.engine.passes.step import OtherInput, Position, Setup, Step
from tfrebuild.core.engine.scan.scan import Scan
from tfrebuild.core.errors import ConfigError, DataError, require_known_splits
from tfrebuild.core.expressions.rules.probe import Probe, shape_of
from tfrebuild.core.formats.columnar.rows import NoCommonSchema, rows_of_files
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.conversions import for_probe, scanning_only
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.plan.complete_records import RequireEveryFeature
from tfrebuild.core.plan.lists_with_gaps import lists_with_gaps
from tfrebuild.core.plan.nesting import dropped_from_whole_values, with_whole_values
from tfrebuild.core.plan.passengers import possible_passengers, reading_without_passengers
from tfrebuild.core.records.leaves import is_string
from tfrebuild.core.warnings import types_of_features


@dataclass(frozen=True)
class Compiled:
    source: Source
    probe: Probe
    program: Program
    scan: Scan
    other_inputs: dict[int, OtherInput]  # by the step's id
    compared: list[InputFile]  # see `Setup`
    types: Types  # see `Compiler`


def compile_config(config: Config, source: Source, traced: bool = False) -> Compiled:
    """For a whole job, whose steps share passes. If it is `traced`, its ledgers keep trails."""
    compiled = _compile_job(config, source, traced, set())
    if with_gaps := lists_with_gaps(compiled.source, compiled.program):
        compiled = _compile_job(config, source, traced, with_gaps)
    shuffle = config.output and config.output.shuffle
    if isinstance(shuffle, list) and compiled.program.splits_known:
        require_known_splits("output.shuffle", shuffle, compiled.program.splits)
    return compiled


def _compile_job(config: Config, source: Source, traced: bool, with_gaps: set[str]) -> Compiled:
    steps = with_needed_steps(steps_of(config), source, is_whole_job=True)
    source, steps = with_whole_values(config, source, steps, with_gaps)
    source = with_arrow_types(config, source, steps, can_carry=True)
    if fields := dropped_from_whole_values(config, source, steps):
        steps.append(hidden_step("columns", Columns(drop=fields), config, "columns"))
    probe = Probe(for_probe(source))
    return compile_steps(config, source, probe, [*through_features(config, source, probe), *steps], True, traced)


def compile_steps(
    config: Config, source: Source, probe: Probe, steps: list[Step], is_whole_job: bool, traced: bool = False
) -> Compiled:
    """In a user's pipeline each step is compiled before the next is known, so it gets passes of its own."""
    is_columnar = bool(config.output and format_named(config.output.format).columnar)
    setup = Setup(config, source, probe, source.dataset.splits, splits_known=bool(config.input), traced=traced)
    types = types_of_input(config, source, probe, is_columnar and is_whole_job)
    types.passengers = possible_passengers(source, types) if is_whole_job else {}
    compiler = Compiler(setup, types, is_whole_job)
    for step in steps if is_whole_job else with_needed_steps(steps, source, is_whole_job):
        try:
            compiler.add(step)
        except ConfigError as error:
            # Rules see a field of no one type as text, so the likely cause is in the data.
            for label, problem in source.conversion.mixed.items():
                if re.search(rf"(?<!\w){re.escape(label)}(?!\w)", str(error).partition("\n")[2]):
                    raise DataError(problem) from None
            raise
    if config.output and config.output.tfds and not format_named(config.output.format).read_by_tensorflow:
        compiler.add(RequireEveryFeature.after(config))
    program = compiler.program()
    source = replace(source, conversion=replace(source.conversion, passengers=program.scan.before.passengers))
    if config.output and not source.rows:
        require_rounding_harmless(source, config, program, is_columnar)
    reads = None if program.reads is None else list(program.reads)
    if is_columnar and reads is not None:
        source = _needing_one_type_only_if_named(source, config)
    if source.rows:
        scanned = scanning_only(source, reads, next(iter(setup.compares_rows), None))
    else:
        scanned = source.needing(None if setup.compares_rows else reads, program.unused)
    edits = config.columns.given("keep", "drop") or config.columns.rename or is_columnar
    scan = Scan(
        scanned.read_options,
        program.scan.steps,
        keeps_rejects=bool(config.output and config.output.rejects) and not traced,
        keeps_trail=traced,
        needs_features=bool(edits or program.needs_features),
        # This also finds the range of integers, which class names must cover.
        widening=config.types.on_conflict == "widen" or bool(source.dataset.sidecars.names),
        without_passengers=reading_without_passengers(scanned),
    )
    return Compiled(source, probe, program, scan, setup.other_inputs, setup.compared, compiler.types)


def _needing_one_type_only_if_named(source: Source, config: Config) -> Source:
    """A field of no one type may be a part of what a rule reads, as in `dedupe: messages`, but not its subject."""
    mixed = source.conversion.mixed
    rules = "\n".join(value for value in config.step_values() if isinstance(value, str))
    named = {
        label: problem
        for label, problem in mixed.items()
        if re.search(rf"(?<!\w){re.escape(label.rpartition('/')[2])}(?!\w)", rules) or config.calls_functions
    }
    return replace(source, conversion=replace(source.conversion, mixed=named))


def with_arrow_types(config: Config, source: Source, steps: list[Step], can_carry: bool) -> Source:
    """From columnar files to columnar files, columns keep their types. Where they cannot, a warning says why.

    The rows move as Arrow, unless a step needs records. Then those carry the values, and the writer restores them.
    """
    by_format = source.dataset.by_format()
    output = config.output
    choice = config.columns
    if output is None or not by_format or not all(format_named(name).columnar for name in by_format):
        return source
    if not format_named(output.format).columnar:
        return _rounding_last(source, steps) if can_carry else source

    columns = {name for schema in source.conversion.files.schemas for name in schema.names}
    stored = {*source.conversion.types, *columns}
    kept = {*(choice.opened(stored).keep or ())}
    # Rows need a column, though only computed ones may be written.
    keeps_no_column = stored.isdisjoint(kept) if kept else columns <= {*(choice.drop or ())}

    def wanted(name: str, labels: list[str]) -> bool:
        if output.rejects or keeps_no_column or any(step.name == "columns" for step in steps):
            return True
        return not kept.isdisjoint([name, *labels]) if choice.keep else name not in (choice.drop or ())

    conversion = source.conversion
    widen = config.types.on_conflict == "widen"
    try:
        rows = rows_of_files(source.storage, source.dataset.files, conversion, wanted, widen)
    except NoCommonSchema as reason:
        if conversion.files.schemas:
            source.dataset.warnings.append(types_of_features(reason))
        return source
    source = replace(source, stored_rows=rows)
    is_renumbered = any(file.renumbered for file in source.dataset.files)
    is_reshaped = any(
        label in conversion.types and conversion.types[label].is_divided_by(said.shape)
        for label, said in conversion.inherited.items()
        if not said.content
    )
    if (
        not (is_renumbered or is_reshaped or any(step.needs_records for step in steps))
        and sum(step.compares_records for step in steps) < 2
    ):
        return replace(source, rows=rows, arrow_schema=rows.schema)
    conversion = conversion.carrying(conversion.files.types if can_carry else ())
    conversion = replace(conversion, restores_structs=True, columns_steps=tuple(config.specs("columns")))
    return replace(source, arrow_schema=rows.schema, categories=rows.categories, conversion=conversion)


def _rounding_last(source: Source, steps: list[Step]) -> Source:
    """Floats that were written as digits round only in the writer, so that the output's format changes no decision."""
    conversion = source.conversion
    if not any(step.needs_records for step in steps):
        return replace(source, conversion=conversion.carrying(conversion.moved))
    return replace(source, conversion=conversion.carrying(conversion.rounded))


def require_rounding_harmless(source: Source, config: Config, program: Program | None, is_columnar: bool) -> None:
    """Of the input's floats, where they become records. The writer checks those that are carried, without the line."""
    for label, problem in source.conversion.moved.items():
        is_read = program is not None and (program.reads is None or label in program.reads)
        is_written = config.columns.keeps(label) and not (program and label in program.unused)
        is_safe = label in source.conversion.carried and (is_columnar or is_read)
        if (is_read or is_written) and not is_safe:
            raise DataError(problem)


def through_features(config: Config, source: Source, probe: Probe) -> list[Step]:
    """Where rows move as Arrow, a column with a declared type gets it by being derived from itself.

    So do numbers that are declared as float64, wherever they come from.
    """
    declared = {}
    columns = {name for schema in source.conversion.files.schemas for name in schema.names}
    for name, said in source.conversion.declared.items():
        kind = source.conversion.types.get(name)
        # A field stays text even `as: bytes`, since a new type would take its nested value apart.
        same = ("text",) if name in columns else ("text", "bytes")
        is_text_already = kind is not None and is_string(kind.value) and said.content in same
        is_new = said.shape or said.names or (said.content and not is_text_already)
        is_widened = (
            said.content == "float64" and probe.schema.find(name) and shape_of(name, probe.schema, {}).kind != "bytes"
        )
        is_inside = any(name.startswith(f"{column}/") for column in source.conversion.whole)
        if not is_inside and (is_widened or (source.rows and kind and is_new)):
            declared[name] = name
    return [hidden_step("derive", declared, config)] if declared else []


def hidden_step(name: str, spec: Any, config: Config, where: str = "schema.features") -> Step:
    """One that the config does not list."""
    step: Step = step_class(name)(spec, Position(StepConfig(name, spec), -1, where, config.seed))
    return step
