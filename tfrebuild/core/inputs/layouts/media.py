"""Images, sounds and videos: with a metadata table, beside their masks, or in class folders.

The files of several patterns share their classes, so these layouts are told apart once all of them are known.
"""

import posixpath
from dataclasses import replace
from functools import partial

from tfrebuild.core.errors import ConfigError
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.media.folders import Folder, layout_of_folders
from tfrebuild.core.formats.media.format import FORMAT, entries_of
from tfrebuild.core.inputs.layouts.search import Claim
from tfrebuild.core.inputs.split_names import splits_of_folders
from tfrebuild.storage.local import is_within


def gathered(files: list[InputFile], root: str, patterns: list[str], finds_splits: bool) -> Claim:
    """A few entries, to be read in place of the media files among these."""
    media = [file for file in files if file.format == FORMAT.name]
    if not media:
        return Claim(None)
    entries = entries_of(media, root, partial(splits_of_folders, asks=finds_splits))
    _require_no_parent_as_class(entries, patterns)
    if finds_splits:
        _require_no_split_below_classes(entries)
    if len(entries) == 1 and patterns != [root]:  # another split or source may have files of the same folder
        entry, split = entries[0]
        entries = [(replace(entry, path=patterns[0]), split)]
    return Claim(
        layout_of_folders([_folder(entry) for entry, _ in entries]),
        entries=[entry for entry, _ in entries],
        splits={entry.path: split for entry, split in entries},
    )


def _folder(entry: InputFile) -> Folder:
    folder: Folder = vars(entry.surveyed)["folder"]
    return folder


def _require_no_parent_as_class(entries: list[tuple[InputFile, str]], patterns: list[str]) -> None:
    """The classes are the folders right below what all patterns share, and would then be whole datasets."""
    for entry, _ in entries:
        folder = _folder(entry)
        for file in folder.files if len(patterns) > 1 and not folder.tables else ():
            classes = folder.classes_of(file)
            if len(classes) > 1 and any(
                is_within(posixpath.dirname(posixpath.dirname(file.path)), each) for each in patterns
            ):
                raise ConfigError(
                    f"the inputs have class folders of their own, such as {posixpath.dirname(file.path)}, and together "
                    f"they would make {classes[0]!r} a class.\nName each under `input.sources`."
                )


def _require_no_split_below_classes(entries: list[tuple[InputFile, str]]) -> None:
    for entry, split in entries:
        folder = _folder(entry)
        if split != "train":
            continue
        for name in sorted({name for file in folder.files for name in folder.classes_of(file)[1:]}):
            if (found := splits_of_folders([name], asks=False)[name]) not in (None, "train"):
                raise ConfigError(
                    f"the files in the folders {name!r} below {entry.path} may be held out, and would be in train.\n"
                    f"Name each split's files in `input.splits`, as in `{found}: {folder.root}/*/{name}`; or set "
                    "`input.splits: merge`."
                )
