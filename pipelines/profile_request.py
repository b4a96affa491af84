"""Compiles `--filter` and `--count` for the commands that only look."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from tfrebuild.core.config.model import Config
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.profile.request import ProfileRequest
from tfrebuild.core.engine.scan.scan import Scan
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.expressions.categories import require_no_comparison
from tfrebuild.core.expressions.rules.probe import Probe, shape_of
from tfrebuild.core.expressions.rules.rule import ExpressionRule
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.expressions.syntax import parse
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.columnar.rows import ranked_features
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.records.resolve import require_examples, require_names, with_inherited
from tfrebuild.core.records.stats import Schema


def compile_request(
    config: Config, source: Source, scan: Callable[[Scan], ScanStats], filter: str | None, counts: Sequence[str] = ()
) -> ProfileRequest:
    """`scan` is called only if the first records lack a name, to tell a rare feature from a misspelt one."""
    texts = [*(("--filter", text) for text in [filter] if text is not None), *(("--count", text) for text in counts)]
    if not texts:
        return ProfileRequest()
    schema = Probe(source).schema
    if not all(_is_settled(text, schema) for _, text in texts):
        schema = scan(Scan(source.read_options)).schema
        require_examples(schema, source.paths, "to count" if counts else "to filter by")
    only = None if filter is None else _rule(filter, "--filter", schema)
    counted = {text: None if schema.find(text) else _rule(text, "--count", schema) for text in counts}
    declarations = with_inherited(config.types.features, source.declarations())
    rules = [rule for rule in (only, *counted.values()) if rule]
    shapes = {name: shape_of(name, schema, declarations) for rule in rules for name in rule.names}
    nothing = View.decode(Batch.of_payloads([]), InputFile("", 0, 0), shapes)  # shows type errors now
    ranked = ranked_features(source.storage, source.dataset.files, source.conversion.files.schemas)
    ranked = {name: each for name, each in ranked.items() if name not in config.types.features}
    for rule in rules:
        require_no_comparison(rule.expression, ranked, dict(zip(rule.names, rule.names, strict=True)))
        rule.verdicts(nothing, np.empty(0, np.int64)) if rule is only else rule.value(nothing, "items")
    return ProfileRequest(only, counted, shapes)


def _is_settled(text: str, schema: Schema) -> bool:
    with suppress(ConfigError):
        features = [schema.find(name) for name in parse(text, "", schema.labels()).names]
        return all(feature and schema.features[feature].kinds for feature in features)
    return False


def _rule(text: str, where: str, schema: Schema) -> ExpressionRule:
    expression = parse(text, where, schema.labels())
    if not all(map(schema.find, expression.names)):
        is_one_name = all(c.isalnum() or c in "_/" for c in text)  # `image/labl` is no division
        require_names(schema, [text] if is_one_name else expression.names, where)
    return ExpressionRule(expression)
