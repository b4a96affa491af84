"""Which files of an input are raw data, and of what format. Such files are known by their names."""

import posixpath
import re
from collections import defaultdict

from tfrebuild.core.config.input import Input
from tfrebuild.core.errors import ConfigError, listed
from tfrebuild.core.formats.registry import all_formats, format_by_suffix, format_named
from tfrebuild.core.inputs.file_names import SHARD, is_hidden, is_sidecar
from tfrebuild.core.inputs.left_out import BY_NAME, LeftOut, holding_records
from tfrebuild.core.inputs.patterns import Match
from tfrebuild.storage.local import FileInfo, Storage

# What other tools write beside data, and what people write about it.
_DESCRIPTION = re.compile(
    r"(readme|licen[cs]e|copying|changelog|notice)(\.(md|txt|rst))?|thumbs\.db|desktop\.ini|.*\.(md|crc|idx|ya?ml|py)|"
    r"(checksums?|(md5|sha[0-9]*)(sums?)?|requirements)\.txt|readme\.\w+\.txt|"
    r"(manifest|dataset_infos?|dataset_dict|dataset-metadata|datapackage|croissant|features|state|sizes|config|"
    r".*[._]stats|.*\.schema)\.json",
    re.IGNORECASE,
)


class RawFinder:
    def __init__(self, section: Input, storage: Storage, left_out: LeftOut) -> None:
        self._storage = storage
        self._left_out = left_out
        self._given = section.format
        self._is_alone = len(section.patterns) == 1
        self.formats: dict[str, str] = {}  # of the files that were chosen, by path

    def take_listed(self, shards: list[FileInfo]) -> None:
        named = [file for file in shards if format_by_suffix(file.path)]
        others = set(holding_records(named, self._storage))
        self.formats |= {
            f.path: by_suffix.name for f in named if f.path not in others and (by_suffix := format_by_suffix(f.path))
        }

    def choose(self, match: Match, files: list[FileInfo]) -> list[FileInfo]:
        """Nothing, if these are to be read as files that are known by their content."""
        given = self._given and format_named(self._given)
        if given and not given.suffixes:
            return []
        is_named = match.form == "file" or (match.form == "glob" and _describes(match.pattern))
        by_format: dict[str | None, list[FileInfo]] = defaultdict(list)
        for file in files:
            if is_named or not _describes(file.path):
                by_suffix = format_by_suffix(file.path)
                by_format[by_suffix.name if by_suffix else None].append(file)
        unknown = by_format.pop(None, [])
        owners = [format_named(name) for name in by_format if name]
        others = [file for file in unknown if not any(each.owns(posixpath.basename(file.path)) for each in owners)]
        if not (given and given.name in by_format) and self._holds_records(others):
            return []
        if not (name := self._format_of(by_format, match.pattern)):
            return []
        if format_named(name).is_last_resort and unknown and not given:
            return []
        everything = [*unknown, *(file for group in by_format.values() for file in group)]
        owned = [file for file in everything if format_named(name).owns(posixpath.basename(file.path))]
        chosen = by_format[name] + owned if name in by_format else everything
        if holding_records(chosen[:1], self._storage):  # a name says less than the content
            return []
        self.formats |= dict.fromkeys((file.path for file in chosen), name)
        self._leave_out(match, files, everything, format_named(name).title)
        return chosen

    def _holds_records(self, files: list[FileInfo]) -> bool:
        """Whether one of these is, or is meant to be, in a format that is known by its content."""
        files = [file for file in files if not is_sidecar(posixpath.basename(file.path))]
        return any(SHARD.search(posixpath.basename(file.path)) for file in files) or any(
            holding_records(files[at : at + 64], self._storage) for at in range(0, len(files), 64)
        )

    def _format_of(self, by_format: dict[str | None, list[FileInfo]], pattern: str) -> str | None:
        owners = [each for each in all_formats() if each.name in by_format]
        kinds = {
            each.name: [
                f.path for f in by_format[each.name] if not any(o.owns(posixpath.basename(f.path)) for o in owners)
            ]
            for each in owners
        }
        kinds = {name: paths for name, paths in kinds.items() if paths}
        kinds = {name: paths for name, paths in kinds.items() if not format_named(name).is_last_resort} or kinds
        # Among several inputs, `input.format` is for those whose names leave it open.
        if self._given and (self._is_alone or len(kinds) != 1):
            return self._given
        if len(kinds) > 1:
            found = "; ".join(
                f"{name}: {listed(map(posixpath.basename, sorted(paths)), 2)}" for name, paths in kinds.items()
            )
            commonest = max(kinds, key=lambda name: len(kinds[name]))
            raise ConfigError(
                f"{pattern} holds several kinds of files ({found}).\n"
                f"Name the files, or choose a kind with `input.format`, as in --set input.format={commonest}. "
                "To read a table with the files that it names, give the table, and `derive` a feature with `file`."
            )
        return next(iter(kinds), None)

    def _leave_out(self, match: Match, files: list[FileInfo], candidates: list[FileInfo], title: str) -> None:
        self._left_out.add_hidden(match.hidden_folders)
        others = [file for file in candidates if file.path not in self.formats]
        self._left_out.add([file for file in files if file.path not in self.formats], BY_NAME)
        self._left_out.add_unread(others, f"not {title}")


def _describes(path: str) -> bool:
    name = posixpath.basename(path)
    # Cameras write `_DSC0001.JPG`, so an underscore hides no image or sound.
    is_photo = name[0] == "_" and re.search(r"\.(jpe?g|png|webp|tiff?|wav|flac|mp3)$", name, re.IGNORECASE)
    return (is_hidden(name) and not is_photo) or _DESCRIPTION.fullmatch(name) is not None
