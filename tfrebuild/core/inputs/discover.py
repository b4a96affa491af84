"""From the config's `input` to the files to read, in order, each with its format and split."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from tfrebuild.core import warnings
from tfrebuild.core.config.input import Input
from tfrebuild.core.errors import ConfigError, DamageError, DataError, listed, nearest
from tfrebuild.core.formats.detection.listing import Listed
from tfrebuild.core.formats.files import Dataset, InputFile, split_order
from tfrebuild.core.formats.format import Recognised
from tfrebuild.core.formats.registry import format_named, recognise
from tfrebuild.core.formats.shares import in_shares
from tfrebuild.core.formats.sniff import may_hold_records
from tfrebuild.core.inputs.earlier_runs import splits_of_shards
from tfrebuild.core.inputs.file_names import ANY_FORMAT, BY_CONTENT, SHARD
from tfrebuild.core.inputs.layouts import claim_of, hub_card, media, rebuilt, tfds
from tfrebuild.core.inputs.layouts.search import Claim, Search
from tfrebuild.core.inputs.left_out import TO_READ, heads_of, holding_records
from tfrebuild.core.inputs.partitions import with_partitions, with_same_keys
from tfrebuild.core.inputs.patterns import Match, expand_all, natural_order
from tfrebuild.core.inputs.series import beside_compressed, of_two_series, series_of
from tfrebuild.core.inputs.split_names import name_splits, would_merge
from tfrebuild.core.inputs.versioned_tables import refuse_table, table_holding, table_problem
from tfrebuild.storage.local import FileInfo, Storage, real_paths

_NAME_FORMAT = "\nIf a file's name does not say what it is, set `input.format`."


def discover(section: Input, storage: Storage, strict: bool = True) -> Dataset:
    """Without `strict`, unclear splits or configs and a rebuilt dataset's missing shards are only warned of."""
    finder = _Finder(section, storage, strict)
    if isinstance(section.splits, dict):
        for split, patterns in section.splits.items():
            finder.add([replace(file, split=split) for file in finder.find(patterns, None)], f"split {split!r}")
    else:
        for source, patterns in (section.sources or {"": section.files or []}).items():
            files = finder.find(patterns, section.splits)
            finder.add([replace(file, source=source or None) for file in files], f"source {source!r}")
    finder.require_keys_used()
    finder.left_out.account(finder.owners)
    dataset = finder.dataset
    if section.sources or isinstance(section.splits, dict):
        dataset.files = with_same_keys(dataset.files)
    if strict:
        hub_card.require_none_passed_over(finder, finder.in_folders)
    dataset.files.sort(key=lambda file: (split_order(file.split), file.source or ""))
    dataset = _only(section.only, dataset) if section.only else dataset
    finder.report_absences(dataset, section.only)
    finder.report_copies(dataset)
    return dataset


def _only(splits: list[str], dataset: Dataset) -> Dataset:
    for split in splits:
        if split not in dataset.splits:
            raise ConfigError(f"the input has no split {split!r}. {nearest(split, dataset.splits, 'splits')}")
    unread = [file for file in dataset.files if file.split not in splits and file.contents and file.contents.is_folder]
    return replace(dataset, files=[file for file in dataset.files if file.split in splits], unread_folders=unread)


class _Finder(Search):
    def __init__(self, section: Input, storage: Storage, strict: bool) -> None:
        super().__init__(section, storage, strict)
        self.owners: dict[str, str] = {}  # the split or source of each file, by its real path
        self.in_folders = set[str]()  # the paths that only their folder names

    def add(self, files: list[InputFile], owner: str) -> None:
        for file, (target, _) in zip(files, real_paths(file.path for file in files), strict=True):
            if (other := self.owners.setdefault(target, owner)) != owner:
                raise ConfigError(f"{file.path} is in both the {other} and the {owner}.\nNarrow one of the patterns.")
        self.dataset.files += files

    def find(self, patterns: list[str], splits: str | None) -> list[InputFile]:
        matches = expand_all(patterns, self.storage)
        claims = [claim_of(match, self) for match in matches]
        roots = [f"{claim.root or match.root}/" for match, claim in zip(matches, claims, strict=True)]
        root = posixpath.dirname(posixpath.commonprefix(roots))
        found = self._files(matches, claims, root)
        loose = [file.path for file in found if file.format == "media"]
        _require_not_annotated(loose, claims)
        self.left_out.within_entries.update(loose)
        claims.append(media.gathered(found, root, patterns, finds_splits=splits == "auto" and self.strict))
        entries = {entry.path: entry for claim in claims for entry in claim.entries}
        found = [*(file for file in found if file.format != "media"), *entries.values()]
        layouts = [*self.dataset.layouts, *(claim.layout for claim in claims if claim.layout)]
        self.dataset.layouts = list(dict.fromkeys(layouts))
        described = {path: split for claim in claims for path, split in claim.splits.items()}
        return self._with_splits(found, root, described, patterns) if splits == "auto" else found

    def _files(self, matches: list[Match], claims: list[Claim], root: str) -> list[InputFile]:
        """Those that are claimed and can be read, each once, in their order."""
        candidates: dict[str, FileInfo] = {}  # by real path
        outright: set[str] = set()
        given: list[tuple[Match, list[str]]] = []  # the paths of each match that must give records
        for match, claim in zip(matches, claims, strict=True):
            targets = zip(claim.files, real_paths(file.path for file in claim.files), strict=True)
            paths = [candidates.setdefault(target, file).path for file, (target, _) in targets]
            is_rebuilt = claim.layout == rebuilt.LAYOUT
            if is_rebuilt or match.form in ("file", "series"):
                outright.update(paths)
            if not claim.entries and (self.strict or not is_rebuilt):
                given.append((match, paths))
        # A manifest knows the order of its shards, whatever they are called.
        in_manifests = dict.fromkeys(
            path for claim in claims if claim.layout == rebuilt.LAYOUT for path in claim.splits
        )
        ranks = {path: rank for rank, path in enumerate(in_manifests)}
        ordered = sorted(candidates.values(), key=lambda file: (ranks.get(file.path, -1), natural_order(file.path)))
        found = self._readable(_in_order(ordered, [path for claim in claims for path in claim.order]), outright)
        read = {file.path for file in found}
        if idle := [match for match, paths in given if read.isdisjoint(paths)]:
            raise self._nothing_in(idle)
        for match in matches:
            self._require_no_table(match, found)
        for match, paths in given:
            self.in_folders.update(paths if match.form == "folder" else ())
            if all(path in self.raw.formats and path not in ranks for path in paths):
                self.dataset.named[match.pattern] = paths
        return [replace(file, partition=()) if file.path in ranks else file for file in with_partitions(found, root)]

    def report_absences(self, dataset: Dataset, only: list[str] | None) -> None:
        """Of the splits that are read."""
        dataset.missing_shards = [
            gap for gap in dataset.missing_shards if any(file.path.startswith(series_of(gap)) for file in dataset.files)
        ]
        for split, card in self.absent_splits.items() if only is None else ():
            remedy = f"Fetch its files, or do without it: `input.only: [{', '.join(dataset.splits)}]`."
            self.stop_or_warn(DataError(f"{card} lists the split {split!r}, of which no shard is here.\n{remedy}"))

    def report_copies(self, dataset: Dataset) -> None:
        """Of files that may hold the same records. Where a series has a gap, that says more."""
        splits = {file.path: file.split for file in dataset.files if file.path in self.in_folders}
        packed = list(beside_compressed(splits))
        stops_anyway = dataset.missing_shards and self.section.on_damage != "skip"
        series = () if stops_anyway else of_two_series(splits)
        is_one_file = bool(packed) and len(dataset.files) == 1 + sum(plain == packed[0][0] for plain, _ in packed)
        if is_one_file and splits[packed[0][0]] != "train":
            dataset.warnings.append(warnings.held_out_file_in_several_forms(*packed[0]))
            return
        for first, second in islice(chain(series, packed), 1):
            remedy = "Remove one set; or name the files that you mean, with globs."
            self.stop_or_warn(DataError(f"{first} and {second} may be two copies of the same records.\n{remedy}"))

    def _nothing_in(self, matches: list[Match]) -> DataError:
        patterns = [match.pattern for match in matches]
        matched = {path for match in matches for path in (*(file.path for file in match.files), *match.hidden_folders)}
        ignored = {path: why for path, why in self.dataset.ignored.items() if path in matched}
        others = listed((f"{posixpath.basename(path)} ({why})" for path, why in ignored.items()), 3)
        passed_over = holding_records(
            [file for path, file in self.left_out.files.items() if path in matched], self.storage
        )
        advice = f"\n{listed(passed_over, 3)} can be read: {TO_READ}." if passed_over else _NAME_FORMAT
        return DataError(
            f"no {ANY_FORMAT} file is in {', '.join(patterns)}.\n"
            f"{'It holds' if len(patterns) == 1 else 'They hold'} only: {others or 'empty folders'}.{advice}"
        )

    def _readable(self, candidates: list[FileInfo], outright: set[str]) -> list[InputFile]:
        raw = {name: Recognised(name) for name in set(self.raw.formats.values())}
        others = [file for file in candidates if file.path not in self.raw.formats]
        kinds = chain(*in_shares(self.storage, others, partial(_all_recognised, self.storage), reads_through=False))
        pairs = [(file, raw.get(self.raw.formats.get(file.path, "")) or next(kinds)) for file in candidates]
        families = {
            _family(file.path) for file, kind in pairs if kind.reads and file.size > 0 and kind.format not in raw
        }
        any_gzip = any(kind.compression == "gzip" and kind.reads for _, kind in pairs)
        files = []
        for file, kind in pairs:
            named_as_shard = kind.format in raw or SHARD.search(posixpath.basename(file.path))
            sibling = _family(file.path) in families or (kind.compression == "gzip" and not kind.problem and any_gzip)
            expected = file.path in outright or named_as_shard or sibling
            if file.size < 0 and (expected or self.strict):
                raise DamageError(f"{file.path} is a dead link, or no regular file.\nRestore it, or remove it.")
            if expected and may_hold_records(kind):
                raise DataError(f"{file.path} is {kind.problem}.")  # It is sound, so it is not to be skipped as damage.
            if expected or (kind.reads and file.size > 0):
                found = InputFile(file.path, file.size, file.modified, kind.format, kind.compression, kind.problem)
                files.append(replace(found, version=file.version, status=file.status))
            elif file.size < 0:
                self.dataset.ignored[file.path] = "a dead link, or no regular file"
                self.left_out.add_unaccounted(file.path, "a dead link, or no regular file")
            elif kind.reads:
                self.dataset.ignored[file.path] = "empty"
            else:
                self.left_out.add_unread([file], f"not a TFRecord file: {kind.problem or 'unknown'}")
                if may_hold_records(kind):
                    self.left_out.add_unaccounted(file.path, str(kind.problem))
        return files

    def _require_no_table(self, match: Match, found: list[InputFile]) -> None:
        columnar = {file.path for file in found if format_named(file.format).columnar}
        if table := table_holding((file.path for file in match.files if file.path in columnar), match, self.storage):
            if match.form == "folder" or (match.form == "glob" and self.strict):
                raise refuse_table(*table)
            self.dataset.warnings.append(f"{table_problem(*table)}; the files that were named are read as they are")

    def _with_splits(
        self, files: list[InputFile], root: str, described: dict[str, str], patterns: list[str]
    ) -> list[InputFile]:
        written = splits_of_shards((file.path for file in files if file.path not in described), self.storage)
        if would_merge({written[file.path] for file in files if file.path in written}):
            described = written | described
        named = name_splits(files, root, described, tfds.splits_by_prefix(files, patterns, self))
        self.dataset.warnings += named.warnings
        if not named.doubt:
            return [replace(file, split=min(named.splits[file.path])) for file in files]
        if self.strict:
            raise named.question(next((file.format for file in files if file.format in ("voc", "yolo")), None))
        self.dataset.splits_unclear = True
        self.dataset.warnings.append(f"all files are taken as train, because {named.doubt}")
        return files

    def require_keys_used(self) -> None:
        config = self.section.config
        if config is not None and config not in self.config_names:
            hint = nearest(config, self.config_names, "configs") if self.config_names else "Remove that key."
            raise ConfigError(f"input.config: no dataset card in the input lists a config {config!r}.\n{hint}")
        if self.section.masks and {"coco", "voc", "yolo", "masks"}.isdisjoint(self.dataset.layouts):
            raise ConfigError("input.masks: the input has no COCO, VOC or YOLO annotations.\nRemove that key.")
        if self.section.images and "coco" not in self.dataset.layouts:
            raise ConfigError("input.images: the input has no COCO annotations.\nRemove that key.")


def _require_not_annotated(images: list[str], claims: list[Claim]) -> None:
    """Those that the input names beside their annotations would be there twice, once without their objects."""
    listings = [entry.contents for claim in claims for entry in claim.entries if isinstance(entry.contents, Listed)]
    if twice := {sample.image.path for listing in listings for sample in listing.samples}.intersection(images):
        raise ConfigError(f"the input has both {min(twice)} and its annotations.\nName only the annotations.")


def _in_order(files: list[FileInfo], order: list[str]) -> list[FileInfo]:
    """The files that have an order change places among themselves."""
    ranks = {path: rank for rank, path in enumerate(dict.fromkeys(order))}
    ranked = [file for file in files if file.path in ranks]
    folders = {folder: rank for rank, folder in enumerate(posixpath.dirname(file.path) for file in ranked)}
    in_order = iter(sorted(ranked, key=lambda file: (folders[posixpath.dirname(file.path)], ranks[file.path])))
    return [next(in_order) if file.path in ranks else file for file in files]


def _all_recognised(storage: Storage, files: Sequence[FileInfo]) -> list[Recognised]:
    return list(map(_recognised, files, heads_of(files, storage)))


def _recognised(file: FileInfo, head: bytes) -> Recognised:
    """A file that was cut to nothing must not pass for TFRecords, of which an empty file is a whole one."""
    kind = recognise(head)
    if head and (kind.reads or kind.problem):
        return kind
    name = posixpath.basename(file.path)
    named = (each for each in BY_CONTENT if each.known_by_name and re.search(each.name_pattern, name))
    return next((Recognised(each.name) for each in named), kind)


def _family(path: str) -> str:
    """What sibling shards' names share: the suffix, or without one, all but the digits."""
    name = re.sub(r"[0-9]+", "", posixpath.basename(path))
    return name[name.index(".") :] if "." in name.rstrip(".") and not name.endswith(".gz") else name
