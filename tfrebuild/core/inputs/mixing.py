"""Stops where rebuilt datasets are read together, and their manifests show that one name has two meanings."""

from collections.abc import Mapping

from tfrebuild.core.config.mentions import mentioned_by
from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.earlier_runs import as_read, units_of_integers
from tfrebuild.core.inputs.manifest import Manifest
from tfrebuild.core.records.fields import Fields

_MEANINGS = {
    "vocabularies": "Rebuild the second from its source, with `fitted: {first}`",
    "units of time": "Make them again with one `unit`, or multiply one with `derive` in a run of its own",
}


def require_mixable(
    manifests: Mapping[str, Manifest], vocabularies: Mapping[str, Mapping[str, str]], config: Config
) -> None:
    """`vocabularies` are digests, by folder and then by feature."""
    if len(manifests) > 1:
        units = {folder: as_read(manifest, units_of_integers(manifest)) for folder, manifest in manifests.items()}
        _require_same("vocabularies", vocabularies, config)
        _require_same("units of time", units, config)
        _require_same_feature_lists(manifests, config)


def _require_same(what: str, by_folder: Mapping[str, Mapping[str, str]], config: Config) -> None:
    first: dict[str, tuple[str, str]] = {}
    for folder, by_label in by_folder.items():
        for label, meaning in by_label.items():
            other, other_meaning = first.setdefault(label, (folder, meaning))
            if meaning != other_meaning and _is_used(label, config):
                raise DataError(
                    f"{other} and {folder} have different {what} for {label!r}, so one number has two meanings.\n"
                    f"{_MEANINGS[what].format(first=other)}; or leave that feature out."
                )


def _is_used(label: str, config: Config) -> bool:
    is_read = mentioned_by([label], (step for step in config.steps if step.name != "columns"))
    return bool(is_read) or config.columns.opened([label]).keeps(label)


def _require_same_feature_lists(manifests: Mapping[str, Manifest], config: Config) -> None:
    """JSON holds a feature list with one value in each step as a plain list, which is another feature."""
    first: dict[str, tuple[str, bool]] = {}
    for folder, manifest in manifests.items():
        is_kept = format_named(manifest["config"].get("output", {}).get("format", "tfrecord")).keeps_types
        for label, field in Fields.from_json(manifest["schema"]).by_label().items():
            if field.sequence and not field.is_list and _is_used(label, config):
                other, was_kept = first.setdefault(label, (folder, is_kept))
                if is_kept != was_kept:
                    raise DataError(
                        f"{label!r} is a feature list in one of {other} and {folder}, and a plain list in the other.\n"
                        "Convert them to one format first."
                    )
