"""Reads a TensorFlow Metadata schema, and words what a scan found against it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from tfrebuild.core import warnings
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.profile.conformance import Expectation, Offenders
from tfrebuild.core.errors import ConfigError, listed
from tfrebuild.core.inspection.checks.problems import Problem, problem
from tfrebuild.core.records.stats import LIST_PREFIX, FeatureId
from tfrebuild.core.text import text_of
from tfrebuild.storage.local import Storage

_MOST_BYTES = 64 << 20
_KINDS = {schema_pb2.BYTES: "bytes", schema_pb2.FLOAT: "float", schema_pb2.INT: "int64"}
_SEQUENCE = "##SEQUENCE##"
_UNUSED = ("PLANNED", "ALPHA", "DEPRECATED", "DEBUG_ONLY", "DISABLED", "VALIDATION_DERIVED")
# These hold one dataset against another, so a single one cannot break them.
_COMPARATORS = ("drift_comparator", "skew_comparator")
# When one of these is empty, it says what the feature is and asks for nothing.
_UNCHECKED = (
    *("unique_constraints", "group_presence", "struct_domain", "natural_language_domain"),
    *("time_domain", "time_of_day_domain", "image_domain", "audio_domain", "video_domain"),
)


class Asked(NamedTuple):
    """What a schema asks for."""

    expected: dict[FeatureId, Expectation]
    unchecked: list[Problem]  # for what tfrebuild cannot check
    warnings: list[str]


def read_expectations(storage: Storage, path: str, environment: str | None = None) -> Asked:
    schema = _parsed(storage, path)
    known = {*schema.default_environment}.union(*({*f.in_environment, *f.not_in_environment} for f in schema.feature))
    if environment is not None and environment not in known:
        raise ConfigError(f"--environment: {path} knows {listed(sorted(known)) or 'none'}, not {environment!r}.")
    features = [(feature, False) for feature in schema.feature if feature.name != _SEQUENCE]
    features += [(inner, True) for f in schema.feature if f.name == _SEQUENCE for inner in f.struct_domain.feature]
    expected = {}
    unchecked = [_unchecked(None, name) for name in _of_the_whole(schema)]
    compared = []
    for feature, sequence in features:
        if not _is_in(environment, feature, schema):
            continue
        expectation = _expectation(feature, sequence, schema, path)
        expected[FeatureId(feature.name, sequence)] = expectation
        for field, value in () if expectation.ignored else feature.ListFields():
            if field.name in _COMPARATORS:
                compared.append(feature.name)
            elif field.name in _UNCHECKED and value.ListFields():
                unchecked.append(_unchecked(feature.name, field.name))
    if any(field.name.endswith("_comparator") for field, _ in schema.dataset_constraints.ListFields()):
        compared.append("the number of records")
    return Asked(expected, unchecked, [warnings.comparators_unused(compared)] if compared else [])


def _of_the_whole(schema: Any) -> list[str]:
    """The constraints that belong to no single feature."""
    names = [name for name in ("sparse_feature", "weighted_feature") if getattr(schema, name)]
    counts = ("min_examples_count", "max_examples_count")
    return names + [name for name in counts if schema.dataset_constraints.HasField(name)]


def _unchecked(feature: str | None, constraint: str) -> Problem:
    cause = f"tfrebuild cannot check `{constraint}`. Take it out of the schema to check the rest"
    return problem("unchecked", feature, None, cause, rule=constraint)


def _parsed(storage: Storage, path: str) -> Any:
    remedy = "It should be a schema in text format, as `tfrebuild spec INPUT --format pbtxt` prints one."
    try:
        text = storage.read(path, _MOST_BYTES + 1)
        if len(text) > _MOST_BYTES:
            raise ConfigError(f"{path} passes the limit of {_MOST_BYTES >> 20} MiB.\n{remedy}")
        schema = text_format.Parse(text_of(text), schema_pb2.Schema())
    except OSError as error:
        raise ConfigError(f"cannot read the schema {path}: {error.strerror or error}.") from None
    except (text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is no TensorFlow Metadata schema: {str(error)[:200]}\n{remedy}") from None
    if not schema.feature:
        raise ConfigError(f"{path} lists no feature.\n{remedy}")
    return schema


def _is_in(environment: str | None, feature: Any, schema: Any) -> bool:
    if environment is None or environment in feature.in_environment:
        return True
    return environment not in feature.not_in_environment and environment in schema.default_environment


def _span(message: Any) -> tuple[Any, Any]:
    return message.min if message.HasField("min") else None, message.max if message.HasField("max") else None


def _expectation(feature: Any, sequence: bool, schema: Any, path: str) -> Expectation:
    if feature.deprecated or schema_pb2.LifecycleStage.Name(feature.lifecycle_stage) in _UNUSED:
        return Expectation(ignored=True)
    asked: dict[str, Any] = {"min_fraction": feature.presence.min_fraction, "min_count": feature.presence.min_count}
    counts = list(feature.value_counts.value_count) or [feature.value_count]
    asked["length"] = _span(counts[-1])
    if sequence and len(counts) > 1:
        asked["steps"] = _span(counts[-2])
    if feature.HasField("shape"):
        size = 1
        for dim in feature.shape.dim:
            size *= dim.size
        asked |= {"length": (size, size), "min_fraction": 1}
    return Expectation(_KINDS.get(feature.type), **asked, **_domain(feature, schema, path))


def _domain(feature: Any, schema: Any, path: str) -> dict[str, Any]:
    form = feature.WhichOneof("domain_info")
    domain = form and getattr(feature, form)
    if form == "domain":
        forms = ("string_domain", "int_domain", "float_domain")
        named = [(form, each) for form in forms for each in getattr(schema, form) if each.name == domain]
        if not named:
            raise ConfigError(f"{path}: feature {feature.name!r} has the domain {domain!r}, which it does not define.")
        form, domain = named[0]
    if form == "string_domain":
        constraints = feature.distribution_constraints
        mass = constraints.min_domain_mass if constraints.HasField("min_domain_mass") else 1
        return {"strings": tuple(value.encode() for value in domain.value), "min_domain_mass": mass}
    if form in ("int_domain", "float_domain"):
        asked = dict(zip(("low", "high"), _span(domain), strict=True))
        if form == "int_domain":
            return asked | {"numbers": "int64"}
        return asked | {"numbers": "float", "no_nan": domain.disallow_nan, "no_infinity": domain.disallow_inf}
    if form == "bool_domain" and feature.type == schema_pb2.BYTES:
        return {
            "strings": tuple(getattr(domain, n).encode() for n in ("true_value", "false_value") if domain.HasField(n))
        }
    return {"only": (0, 1)} if form == "bool_domain" else {}


def breaches(
    expected: dict[FeatureId, Expectation], scan_stats: ScanStats
) -> Iterator[tuple[str, str, str, Offenders]]:
    """Each with the feature's name, the rule's, and the cause."""
    offenders = scan_stats.profile.offenders
    records = scan_stats.schema.records
    features = {*expected, *scan_stats.schema.features}
    for feature in sorted(features):
        clash = feature.sequence and FeatureId(feature.name, False) in features
        label = LIST_PREFIX + feature.name if clash else feature.name
        found = {check: offenders.get((feature, check), Offenders()) for check in (*_CHECKS, "held")}
        for check in _CHECKS:
            if cause := _cause(check, expected.get(feature), found, records):
                yield label, check, cause, found[check]


_CHECKS = ("unexpected", "absent", "kind", "steps", "length", "domain")


def _cause(check: str, asked: Expectation | None, found: dict[str, Offenders], records: int) -> str | None:
    offenders = found[check]
    if asked is None:
        return "the schema does not list it" if offenders.records else None
    if check == "absent":
        present = records - offenders.records
        # TensorFlow Metadata's writers often round the fraction to float32.
        if offenders.records and (asked.min_fraction >= 1 or present < records * asked.min_fraction * (1 - 1e-7)):
            share = "all records" if asked.min_fraction >= 1 else f"{100 * asked.min_fraction:g}% of the records"
            return f"missing, and the schema wants it in {share}"
        if present < asked.min_count:
            return f"missing, and the schema wants it in at least {asked.min_count:,}"
        return None
    if not offenders.records:
        return None
    if check == "domain" and 1 - offenders.values / found["held"].values >= asked.min_domain_mass:
        return None
    if check == "kind":
        return f"not of the kind {asked.kind}"
    if check == "domain":
        return f"a value is outside the domain ({_described(asked)})"
    return f"the number of {'steps' if check == 'steps' else 'values'} is not {_range(*getattr(asked, check))}"


def _range(low: float | None, high: float | None) -> str:
    def shown(number: float | None) -> str:
        return f"{number:.7g}" if isinstance(number, float) else str(number)

    if low is None or high is None:
        return f"at least {shown(low)}" if high is None else f"at most {shown(high)}"
    return shown(low) if low == high else f"{shown(low)} to {shown(high)}"


def _described(asked: Expectation) -> str:
    if asked.strings is not None:
        return listed((repr(value.decode()[:40]) for value in asked.strings), 5) or "which is empty"
    if asked.only:
        return "0 or 1"
    parts = ["integers" if asked.numbers == "int64" else "numbers"]
    if (asked.low, asked.high) != (None, None):
        parts.append(_range(asked.low, asked.high))
    if asked.no_nan:
        parts.append("no NaN")
    if asked.no_infinity:
        parts.append("no infinity")
    return ", ".join(parts)
