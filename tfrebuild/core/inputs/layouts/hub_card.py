"""A folder whose Hugging Face card says which files are which split."""

import posixpath
import re
from collections.abc import Container
from contextlib import suppress

from tfrebuild.core.errors import ConfigError, DataError, listed, nearest
from tfrebuild.core.inputs.card import CARD, CardConfig, choose_a_config, chosen_config, read_card
from tfrebuild.core.inputs.file_names import ANY_FORMAT, SIDECAR
from tfrebuild.core.inputs.layouts.search import Claim, Search
from tfrebuild.core.inputs.left_out import BY_NAME
from tfrebuild.core.inputs.patterns import Match
from tfrebuild.core.inputs.series import gaps
from tfrebuild.storage.local import FileInfo

# The keys of a config by which `datasets` reads other records, each with the key of `input` that can say the same.
_READING_OPTIONS = {
    **dict.fromkeys(("column_names", "names", "header"), "header"),
    **dict.fromkeys(("sep", "delimiter"), "delimiter"),
    "quoting": "quoted",
    **dict.fromkeys(("na_values", "skiprows", "nrows", "comment", "thousands", "quotechar", "escapechar", "sample_by")),
    **dict.fromkeys(("usecols", "columns", "filters")),
}
# With these values they say what holds anyway, or is detected.
_USUAL = {
    "header": ("infer", "0"),
    **dict.fromkeys(("sep", "delimiter"), (",", ";", "|", "\t", "\\t")),
    "quoting": ("0", "1"),
    "quotechar": ('"',),
    "sample_by": ("line",),
    "skiprows": ("0",),
}


def recognise(match: Match, search: Search) -> Claim | None:
    config = _config(match, search)
    if config is None:
        return None
    _require_no_reading_option(config, search)
    search.dataset.card_configs[config.card] = config.name
    # To `datasets`, a single underscore hides nothing.
    entered = [folder for folder in match.hidden_folders if re.match("_(?!_|tfrebuild$)", posixpath.basename(folder))]
    files = [*match.files, *(file for folder in entered for file in search.storage.walk(folder))]
    search.left_out.add_hidden(match.hidden_folders.difference(entered), by_card=config.patterns is not None)
    chosen = _chosen(match, files, config, search)
    if not chosen:
        raise DataError(
            f"{config.card} lists no {ANY_FORMAT} file that is here, in its config {config.name!r}.\n"
            f"Fetch its files, or choose others with a glob, such as {match.root}/*."
        )
    search.absent_splits |= {split: config.card for split in config.patterns or () if split not in chosen.values()}
    found = gaps(file.path for file in chosen)
    # A card may choose a part of a series that is all there.
    search.dataset.missing_shards += [gap for gap in gaps((file.path for file in files), True) if gap in found]
    claim = Claim("card", list(chosen), splits={file.path: split for file, split in chosen.items() if split})
    if config.folder != "." and config.patterns is None:
        claim.root = f"{match.root}/{posixpath.normpath(config.folder)}"
    return claim


def _require_no_reading_option(config: CardConfig, search: Search) -> None:
    for option, key in _READING_OPTIONS.items():
        is_said = option in config.options and config.options[option] not in _USUAL.get(option, ("", "null"))
        if is_said and not (key and search.section.given(key)):
            remedy = f"Say it with `input.{key}`" if key else "To read the files as they are, name them with globs"
            problem = f"{config.card} has `{option}`, with which `datasets` reads other values than tfrebuild would"
            search.stop_or_warn(DataError(f"{problem}.\n{remedy}."))


def require_none_passed_over(search: Search, in_folders: Container[str]) -> None:
    """A card below the input's folder is not heeded. That must not misread its files, or put held-out ones in train.

    `in_folders` are the files that no glob has chosen.
    """
    for path in search.dataset.ignored:
        folder, name = posixpath.split(path)
        if name != CARD or folder in search.left_out.described_folders:
            continue
        configs = []
        with suppress(DataError):
            configs = read_card(search.storage, path)
        for file in search.dataset.files if configs else ():
            inside = configs if file.path.startswith(f"{folder}/") else []
            listing = [(config, said) for config in inside if (said := config.splits_of(file.path)) is not None]
            for config, _ in listing if file.path in in_folders else ():
                _require_no_reading_option(config, search)
            splits = sorted(split for _, each in listing for split in each)
            if search.section.splits == "auto" and file.split == "train" and splits and "train" not in splits:
                raise ConfigError(
                    f"{path} puts {file.path} in {min(splits)!r}, but a card counts only in the input's own folder.\n"
                    f"Take {folder} as the input; or, to train on all, set `input.splits: merge`."
                )


def _config(match: Match, search: Search) -> CardConfig | None:
    configs = read_card(search.storage, f"{match.root}/{CARD}") if match.form == "folder" else []
    if not configs:
        return None
    search.left_out.described_folders.add(match.root)
    names = [config.name for config in configs]
    search.config_names += names
    wanted = search.section.config
    if chosen := chosen_config(configs, wanted):
        return chosen
    if wanted not in (None, *names):
        hint = nearest(wanted or "", names, "configs")
        raise ConfigError(f"input.config: {configs[0].card} lists no config {wanted!r}.\n{hint}")
    search.dataset.unchosen_config = choose_a_config(configs[0].card, ", ".join(names), names[0])
    if search.strict:
        raise search.dataset.unchosen_config
    search.dataset.warnings.append(
        f"the files of all configs are taken together: {listed(names)}; choose one with --set input.config=NAME"
    )
    return None


def _chosen(match: Match, files: list[FileInfo], config: CardConfig, search: Search) -> dict[FileInfo, str | None]:
    """The config's files, each with its split if the card gives one."""
    chosen = {}
    raw = set(search.raw.choose(match, [file for file in files if config.splits_of(file.path) is not None]))
    for file in sorted(files, key=lambda file: file.path):
        splits = config.splits_of(file.path)
        if file.path == config.card:
            search.left_out.add([file], "the dataset card, which says what to read")
        elif splits is None:
            search.left_out.add([file], f"not in the dataset card's config {config.name!r}")
        elif file not in raw and (raw or SIDECAR.fullmatch(posixpath.basename(file.path))):
            search.left_out.add([] if raw else [file], BY_NAME)
        elif len(splits) > 1:
            raise ConfigError(
                f"{config.card} puts {file.path} in both {splits[0]!r} and {splits[1]!r}.\n"
                "Name the files of each split in `input.splits`, with globs."
            )
        else:
            chosen[file] = splits[0] if splits else None
    return chosen
