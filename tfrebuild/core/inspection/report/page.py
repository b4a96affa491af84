"""The page of a rebuild, and what it shares with that of an inspection."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import yaml

from tfrebuild.core.config.steps import resolved_specs
from tfrebuild.core.engine.profile.request import ProfileRequest
from tfrebuild.core.inputs.manifest import DROP_REASONS, Manifest
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.inspection.report import phrases
from tfrebuild.core.inspection.report.cards import Card, card
from tfrebuild.core.inspection.report.charts import key_chart, strata_shares
from tfrebuild.core.inspection.report.histograms import split_charts, with_histograms
from tfrebuild.core.inspection.report.phrases import step_lines
from tfrebuild.core.inspection.report.resolutions import resolutions
from tfrebuild.core.inspection.report.sampled import sample_splits
from tfrebuild.core.inspection.report.samples import samples_for_a_page
from tfrebuild.core.inspection.report.templates import MOST_ROWS, filled
from tfrebuild.core.plan.key_summary import KeySummary
from tfrebuild.core.plan.plan import Plan
from tfrebuild.core.records.class_names import with_names
from tfrebuild.core.records.stats import FeatureId, Schema

_SHARD_BARS = 200
_CONFIG_ITEMS = 100


def rebuild_page(name: str, manifest: Manifest, plan: Plan, written: Source | None) -> str:
    """Without `written`, the page shows no values but those of the manifest."""
    splits = manifest["splits"]
    config = manifest["config"]
    schema = plan.schema
    # Keys that the manifest leaves out as ids are as private as samples.
    keys = {split: summary for split, summary in plan.keys.items() if written or splits[split]["keys"]}
    strata = {split: summary for split, summary in plan.strata.items() if written or not summary.looks_like_ids}
    histograms = None
    values = {}
    names = {}
    if written and not schema.foreign:
        fields = plan.fields.by_label()
        features = {label: field.id for label, field in fields.items()}
        request = with_histograms(ProfileRequest(), written.dataset, features, _key_features(config))
        if "arrow" not in manifest["schema"]:
            written = _with_shown_columns(written, features, request)
        sample = sample_splits(written, manifest, request)
        names = {label: field.names for label, field in fields.items() if field.names}
        sample = replace(sample, schema=with_names(sample.schema, names))
        histograms = split_charts(request, written.dataset, sample)
        values = {row.name: row.values for row in phrases.feature_rows(sample.schema)}
    # Rows that moved as Arrow were not profiled.
    rows = [
        phrases.FeatureRow(phrases.printable(column), phrases.printable(kind), "", "", "", "")
        for column, kind in manifest["schema"].get("arrow", {}).items()
    ] or ([] if schema.foreign else phrases.feature_rows(schema, with_values=False))
    renamed = {} if "arrow" in manifest["schema"] else config.get("columns", {}).get("rename", {})
    total = sum(split["records"] for split in splits.values())
    samples = samples_for_a_page(written) if written else []
    return render(
        name,
        schema,
        [entry["path"] for entry in manifest["inputs"]] or ["the input"],
        {number: entry["records"] for number, entry in enumerate(manifest["inputs"])},
        [card(sample, names) for sample in samples],
        keys if resolved_specs(config, "resample") else {},
        features=[replace(row, values=values.get(renamed.get(row.name, row.name), "")) for row in rows],
        figures={
            "read": manifest["read"],
            "extra copies": manifest["copies"],
            **{name: manifest[name] for name in ("made", "merged") if manifest[name]},
            "dropped": sum(manifest["dropped"].values()),
            "written": total,
        },
        warnings=manifest["warnings"],
        manifest=manifest,
        near_pairs=[pair["pictures"] for pair in plan.manifest.get("near_duplicates", ()) if "pictures" in pair],
        specs=partial(resolved_specs, config),
        steps=step_lines(manifest),
        strata=strata_shares(strata) if strata else None,
        histograms=histograms,
        resolutions=resolutions(written, samples) if written else [],
        sampled=bool(histograms and sum(histograms.records.values()) < total),
        config=yaml.safe_dump(_in_brief(config), sort_keys=False, allow_unicode=True, width=1000),
        shards={
            split: [(s["path"], s["records"], s["bytes"]) for s in entry["shards"]] for split, entry in splits.items()
        },
    )


def _with_shown_columns(written: Source, features: dict[str, FeatureId], request: ProfileRequest) -> Source:
    """Reading Parquet takes time and memory for each column, and the page shows a few hundred at most."""
    charted = (label for label, feature in features.items() if feature in request.likely)
    shown = sorted({*sorted(features)[:MOST_ROWS], *charted})
    if len(shown) == len(features):
        return written
    return replace(written, conversion=replace(written.conversion, scanned_columns=shown))


def _key_features(config: dict[str, Any]) -> set[str]:
    """The words in `resample.key` and `split.stratify`, as the output would name them."""
    rules = [
        spec.get(key)
        for name, key in (("resample", "key"), ("split", "stratify"))
        for spec in resolved_specs(config, name)
    ]
    renamed = config.get("columns", {}).get("rename", {})
    return {renamed.get(word, word) for word in re.findall(r"[\w/.-]+", str(rules))}


def _in_brief(value: Any) -> Any:
    """With only the start of a long list."""
    if not isinstance(value, dict | list):
        return value
    rest = [f"{len(value) - _CONFIG_ITEMS:,} more, in manifest.json"] if len(value) > _CONFIG_ITEMS else []
    if isinstance(value, list):
        return [*map(_in_brief, value[:_CONFIG_ITEMS]), *rest]
    return {key: _in_brief(item) for key, item in islice(value.items(), _CONFIG_ITEMS)} | dict.fromkeys(rest, "…")


def render(
    name: str,
    schema: Schema,
    paths: Sequence[str],
    file_records: Mapping[int, int],
    samples: list[Card],
    charts: dict[str, KeySummary],
    **sections: Any,
) -> str:
    return filled(
        "page.html.jinja",
        name=name,
        kind=phrases.KINDS[schema.kind],
        drift=[] if schema.foreign else phrases.drift(schema, paths, file_records),
        reasons=DROP_REASONS,
        samples=samples,
        charts={title: key_chart(summary) for title, summary in charts.items()},
        most_bars=_SHARD_BARS,
        **sections,
    )
