"""The closing summary of a rebuild, which is also how a plan is shown."""

from tfrebuild.core import warnings
from tfrebuild.core.config.steps import resolved_specs
from tfrebuild.core.errors import counted, shortened
from tfrebuild.core.inputs.manifest import DROP_REASONS, Manifest, SplitEntry
from tfrebuild.core.inspection.report.phrases import byte_size, damage_line, loss_line, step_lines
from tfrebuild.core.plan.key_summary import show_entry
from tfrebuild.display.console import bar, say, short_path, table, warn

_KEYS_SHOWN = 20
_IGNORED_SHOWN = 5
_EXCERPT = 60


def show_summary(manifest: Manifest, planned: bool) -> None:
    splits = manifest["splits"]
    written = sum(split["records"] for split in splits.values())
    destination = short_path(manifest["config"]["output"]["path"])
    say(f"{'Would write' if planned else 'Wrote'} {counted(written, 'record')} to {destination}", "bold")
    if manifest["damage"]:
        say(loss_line(manifest["damage_estimate"], manifest["damaged_count_is_exact"]), "bold")
    rows: list[tuple[str, int]] = [("read", manifest["read"])]
    for reason, count in manifest["dropped"].items():
        unknown = reason == "damaged" and not manifest["damaged_count_is_exact"]
        if count or unknown:
            caveat = " (at least; the true number is unknown)" if unknown else ""
            rows.append((f"dropped: {DROP_REASONS[reason]}{caveat}", count))
        if reason == "filter_unknown":
            rows += [
                (f"  of those, by the rule {name}", dropped) for name, dropped in manifest.get("filters", {}).items()
            ]
    if manifest["copies"]:
        rows.append(("extra copies", manifest["copies"]))
    rows += [
        (text, count)
        for text, count in (("made by steps", manifest["made"]), ("merged into others", manifest["merged"]))
        if count
    ]
    if steps := step_lines(manifest):
        table(("step", "", "records in", "records out"), steps)
    table(("", "records"), [*rows, ("to write" if planned else "written", written)])
    for name, split in splits.items():
        _show_split(name, split)
    if weights := manifest["weights"]:
        say()
        say(
            f"Weights: {weights['unmatched_rows']:,} of {counted(weights['rows'], 'row')} matched no record; "
            f"{counted(weights['unmatched_records'], 'record')} matched no row and got the default."
        )
    joins = [spec for specs in resolved_specs(manifest["config"], "join") for spec in specs]
    for spec, join in zip(joins, manifest.get("joins", ()), strict=True):
        say()
        say(
            f"{short_path(spec['table'])}: {join['unmatched_rows']:,} of {counted(join['rows'], 'row')} matched no "
            f"record; {counted(join['unmatched_records'], 'record')} matched no row."
        )
    if pairs := manifest.get("near_duplicates"):
        cells = [(shortened(pair["dropped"], _EXCERPT), shortened(pair["matched"], _EXCERPT)) for pair in pairs]
        table(("a near-duplicate", "what it matched"), cells)
    if rejects := manifest.get("rejects"):
        say()
        say(f"Rejected: {counted(sum(shard['records'] for shard in rejects), 'record')}, in {destination}/rejects")
    if ignored := manifest["ignored"]:
        say()
        say(f"Left out ({len(ignored) + manifest['ignored_omitted']:,}; the manifest lists them):")
        for entry in ignored[:_IGNORED_SHOWN]:
            say(f"  {short_path(entry['path'])}: {entry['reason']}")
    warn(warnings.damage_skipped(damage_line(span)) for span in manifest["damage"][:20])
    if (more := len(manifest["damage"]) + manifest["damage_omitted"] - 20) > 0:
        warn([warnings.damage_skipped(f"{more:,} more damaged places; `tfrebuild verify` lists them all")])
    warn(manifest["warnings"])


def _show_split(name: str, split: SplitEntry) -> None:
    count = split["shard_count"]
    size = sum(shard["bytes"] for shard in split["shards"]) if "shards" in split else split["record_bytes"]
    compression = "" if "shards" in split else " before compression"
    each = f" of about {byte_size(size / count)}{compression}" if count else ""
    shuffled = ", shuffled" if split["shuffled"] else ""
    say()
    say(f"{name}: {counted(split['records'], 'record')} in {counted(count, 'shard')}{each}{shuffled}", "bold")
    entries = sorted(split["keys"], key=lambda entry: -entry["before"])
    if not entries:
        return
    shown = entries if len(entries) <= _KEYS_SHOWN else entries[: _KEYS_SHOWN // 2] + entries[-_KEYS_SHOWN // 2 :]
    largest = max(max(entry["before"], entry["after"]) for entry in shown)
    rows: list[tuple[str | int, ...]] = [
        (
            *(shortened(show_entry(entry), 40), entry["before"], bar(entry["before"], largest, 12)),
            *(
                entry["after"],
                bar(entry["after"], largest, 12),
                entry["unique"],
                f"{entry['after'] / entry['before']:,.2f}",
            ),
        )
        for entry in shown
    ]
    if hidden := len(entries) + split["keys_omitted"] - len(shown):
        rows.insert(len(rows) // 2, (f"({hidden:,} more)", *[""] * 6))
    table(("key", "before", "", "after", "", "unique", "copies"), rows, right=["copies"])
    if "measure_before" in shown[0]:
        cells = [(shortened(show_entry(e), 40), f"{e['measure_before']:,}", f"{e['measure_after']:,}") for e in shown]
        table(("key", "measure before", "measure after"), cells, right=["measure before", "measure after"])
