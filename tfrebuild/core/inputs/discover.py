"""From the config's `input` to the files to read, in order, each with its format and split."""

import posixpath
import re
from dataclasses import replace

from tfrebuild.core.config.input import Input
from tfrebuild.core.errors import ConfigError, DamageError, DataError, RebuildError, listed, nearest
from tfrebuild.core.formats.files import Dataset, InputFile, split_order
from tfrebuild.core.formats.format import Recognised
from tfrebuild.core.formats.registry import all_formats, format_named, recognise
from tfrebuild.core.formats.sniff import may_hold_records
from tfrebuild.core.inputs.card import CARD, CardConfig, choose_a_config, chosen_config, read_card
from tfrebuild.core.inputs.left_out import BY_NAME, TO_READ, LeftOut, heads_of, holding_records
from tfrebuild.core.inputs.manifest import COMMITTING, is_tfds_file, read_manifest, shards_of
from tfrebuild.core.inputs.partitions import with_partitions
from tfrebuild.core.inputs.patterns import Match, expand_all, is_hidden, natural_order
from tfrebuild.core.inputs.raw_files import RawFinder, gathered
from tfrebuild.core.inputs.saved_datasets import saved_datasets
from tfrebuild.core.inputs.series import gaps, series_of
from tfrebuild.core.inputs.split_names import name_splits, tfds_splits
from tfrebuild.core.inputs.versioned_tables import refuse_table, table_holding, table_problem
from tfrebuild.storage.local import FileInfo, Storage, is_within, real_paths

_SIDECAR = re.compile(
    r"readme|licen[cs]e|.*\.(jsonl?|pbtxt|idx|index|tfindex|txt|pb|spec|md|html|ya?ml|csv|tsv|crc|py|ipynb|log)",
    re.IGNORECASE,
)
_BY_CONTENT = [each for each in all_formats() if each.name_pattern]
_SHARD = re.compile("|".join(["-[0-9]+-of-[0-9]+", *(each.name_pattern for each in _BY_CONTENT)]), re.IGNORECASE)
_TITLES = [each.title for each in all_formats()]
_NAME_FORMAT = "\nIf a file's name does not say what it is, set `input.format`."
_ANY_FORMAT = f"{', '.join(_TITLES[:-1])} or {_TITLES[-1]}"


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
    finder.require_config_known()
    finder.left_out.warn(finder.owners)
    dataset = finder.dataset
    dataset.files.sort(key=lambda file: (split_order(file.split), file.source or ""))
    dataset = _only(section.only, dataset) if section.only else dataset
    finder.report_absences(dataset, section.only)
    return dataset


def _only(splits: list[str], dataset: Dataset) -> Dataset:
    for split in splits:
        if split not in dataset.splits:
            raise ConfigError(f"the input has no split {split!r}. {nearest(split, dataset.splits, 'splits')}")
    unread = [file for file in dataset.files if file.split not in splits and file.contents and file.contents.is_folder]
    return replace(dataset, files=[file for file in dataset.files if file.split in splits], unread_folders=unread)


class _Finder:
    def __init__(self, section: Input, storage: Storage, strict: bool) -> None:
        self.storage = storage
        self.strict = strict
        self.skips_damage = section.on_damage == "skip"
        self.config = section.config
        self.dataset = Dataset()
        self.owners: dict[str, str] = {}  # the split or source of each file, by its real path
        self.left_out = LeftOut(self.dataset, storage, is_chosen=section.format is not None)
        self.config_names: list[str] = []  # in the cards
        self._absent_splits: dict[str, str] = {}  # the card that lists each
        self.raw = RawFinder(section, storage, self.left_out, self._holds_records)

    def add(self, files: list[InputFile], owner: str) -> None:
        for file, (target, _) in zip(files, real_paths(file.path for file in files), strict=True):
            if (other := self.owners.setdefault(target, owner)) != owner:
                raise ConfigError(f"{file.path} is in both the {other} and the {owner}.\nNarrow one of the patterns.")
        self.dataset.files += files

    def find(self, patterns: list[str], splits: str | None) -> list[InputFile]:
        candidates: dict[str, FileInfo] = {}
        outright: set[str] = set()
        in_manifests: dict[str, str] = {}
        in_cards: dict[str, str] = {}
        targets: dict[int, list[str]] = {}  # the real paths that each pattern gives
        in_saved: dict[str, str | None] = {}
        matches = [self._without_unsaved(match, in_saved) for match in expand_all(patterns, self.storage)]
        roots = [match.root for match in matches]
        for number, (pattern, match) in enumerate(zip(patterns, matches, strict=True)):
            if (shards := self._rebuilt(match)) is not None:
                files = self._listed(match, shards)
                self.raw.take_listed(files)
                in_manifests |= shards
            elif config := self._card_config(match):
                files = list(chosen := self._by_card(match, config))
                in_cards |= {file.path: split for file, split in chosen.items() if split}
                if config.folder != "." and config.patterns is None:
                    roots[number] += f"/{posixpath.normpath(config.folder)}"
            elif not (files := self.raw.choose(match, match.files, pattern)):
                files = self._without_sidecars(match, pattern)
            elif match.form != "glob":
                self._note_gaps(files)
            own = [target for target, _ in real_paths(file.path for file in files)]
            if self.strict or shards is None:
                targets[number] = own
            for file, target in zip(files, own, strict=True):
                kept = candidates.setdefault(target, file)
                if shards is not None or match.form in ("file", "series"):
                    outright.add(kept.path)
        # A manifest knows the order of its shards, whatever they are called.
        ranks = {path: rank for rank, path in enumerate(in_manifests)}
        ordered = sorted(candidates.values(), key=lambda file: (ranks.get(file.path, -1), natural_order(file.path)))
        found = self._readable(_in_saved_order(ordered, in_saved), outright)
        read = {file.path for file in found}
        if idle := [n for n, own in targets.items() if not any(candidates[target].path in read for target in own)]:
            raise self._nothing_in([patterns[n] for n in idle], [matches[n] for n in idle])
        for match in matches:
            self._require_no_table(match, found)
        root = posixpath.dirname(posixpath.commonprefix([f"{folder}/" for folder in roots]))
        found = [
            replace(file, partition=()) if file.path in in_manifests else file for file in with_partitions(found, root)
        ]
        for number, own in targets.items():
            if all(candidates[target].path in self.raw.formats for target in own) and in_manifests.keys().isdisjoint(
                own
            ):
                self.dataset.named[patterns[number]] = [candidates[target].path for target in own]
        found, by_folder = gathered(found, root, patterns, finds_splits=splits == "auto" and self.strict)
        described = by_folder | {path: split for path, split in in_saved.items() if split} | in_manifests | in_cards
        return self._with_splits(found, root, described, patterns) if splits == "auto" else found

    def _without_unsaved(self, match: Match, shards: dict[str, str | None]) -> Match:
        """Leaves out the Arrow files that are no part of a saved dataset, and adds those that are to `shards`."""
        saved = saved_datasets(match, self.storage)
        if saved.missing:
            self._report_loss(f"files of the saved dataset are gone: {listed(saved.missing, 3)}")
        shards.update(saved.shards)
        self.dataset.ignored |= {file.path: "a cache of `datasets`" for file in saved.caches}
        self.left_out.add(saved.unlisted, "not listed in the saved dataset")
        others = {*saved.caches, *saved.unlisted}
        return replace(match, files=[file for file in match.files if file not in others]) if others else match

    def _report_loss(self, problem: str) -> None:
        if self.strict and not self.skips_damage:
            raise DamageError(f"{problem}.\nRestore them, or set `input.on_damage: skip` to keep every intact record.")
        self.dataset.warnings.append(problem)

    def _stop_or_warn(self, error: RebuildError) -> None:
        """A command that only looks goes on."""
        if self.strict:
            raise error
        self.dataset.warnings.append(str(error).partition(".\n")[0])

    def report_absences(self, dataset: Dataset, only: list[str] | None) -> None:
        """Of the splits that are read."""
        dataset.missing_shards = [
            gap for gap in dataset.missing_shards if any(file.path.startswith(series_of(gap)) for file in dataset.files)
        ]
        for split, card in self._absent_splits.items() if only is None else ():
            remedy = f"Fetch its files, or do without it: `input.only: [{', '.join(dataset.splits)}]`."
            self._stop_or_warn(DataError(f"{card} lists the split {split!r}, of which no shard is here.\n{remedy}"))

    def _nothing_in(self, patterns: list[str], matches: list[Match]) -> DataError:
        own = {path for match in matches for path in (*(file.path for file in match.files), *match.hidden_folders)}
        ignored = {path: why for path, why in self.dataset.ignored.items() if path in own}
        others = listed((f"{posixpath.basename(path)} ({why})" for path, why in ignored.items()), 3)
        passed_over = holding_records([file for path, file in self.left_out.files.items() if path in own], self.storage)
        advice = f"\n{listed(passed_over, 3)} can be read: {TO_READ}." if passed_over else _NAME_FORMAT
        return DataError(
            f"no {_ANY_FORMAT} file is in {', '.join(patterns)}.\n"
            f"{'It holds' if len(patterns) == 1 else 'They hold'} only: {others or 'empty folders'}.{advice}"
        )

    def _rebuilt(self, match: Match) -> dict[str, str] | None:
        """The split of each shard, if the match is a folder that tfrebuild wrote."""
        if match.form != "folder":
            return None
        manifest = read_manifest(self.storage, match.root)
        if manifest is None:
            if self.storage.stat(f"{match.root}/{COMMITTING}"):
                raise DamageError(f"{match.root} is half written: it has no manifest.\nRun its rebuild again.")
            return None
        self.dataset.manifests[match.root] = manifest
        self.left_out.described_folders.add(match.root)
        return {f"{match.root}/{shard['path']}": split for split, shard in shards_of(manifest)}

    def _listed(self, match: Match, shards: dict[str, str]) -> list[FileInfo]:
        present = {file.path: file for file in match.files if file.size >= 0}
        manifest = self.dataset.manifests[match.root]
        sizes = {f"{match.root}/{shard['path']}": shard["bytes"] for _, shard in shards_of(manifest)}
        harmed = {
            "are gone": [path for path in sizes if path not in present],
            "now have another size": [path for path in sizes if path in present and present[path].size != sizes[path]],
        }
        for problem in (f"the manifest lists shards that {how}: {listed(p, 3)}" for how, p in harmed.items() if p):
            self._report_loss(problem)
        ours = shards.keys() | {f"{match.root}/{shard['path']}" for shard in manifest.get("rejects", ())}
        self.left_out.add([file for file in match.files if file.path not in ours], "not a shard in the manifest")
        self.left_out.add_hidden(match.hidden_folders)
        others = (path for path in present.keys() - shards.keys() if not is_tfds_file(manifest, match.root, path))
        if extra := sorted(path for path in others if is_within(path, f"{match.root}/data")):
            self.dataset.warnings.append(f"skipped, as the manifest does not list them: {listed(extra, 3)}")
            for path in extra:
                del self.left_out.files[path]  # one warning is enough
        return [present[path] for path in shards if path in present]

    def _card_config(self, match: Match) -> CardConfig | None:
        configs = read_card(self.storage, f"{match.root}/{CARD}") if match.form == "folder" else []
        if not configs:
            return None
        self.left_out.described_folders.add(match.root)
        names = [config.name for config in configs]
        self.config_names += names
        if chosen := chosen_config(configs, self.config):
            return chosen
        if self.config not in (None, *names):
            hint = nearest(self.config or "", names, "configs")
            raise ConfigError(f"input.config: {configs[0].card} lists no config {self.config!r}.\n{hint}")
        self.dataset.unchosen_config = choose_a_config(configs[0].card, ", ".join(names), names[0])
        if self.strict:
            raise self.dataset.unchosen_config
        self.dataset.warnings.append(
            f"the files of all configs are taken together: {listed(names)}; choose one with --set input.config=NAME"
        )
        return None

    def _by_card(self, match: Match, config: CardConfig) -> dict[FileInfo, str | None]:
        """The config's files, each with its split if the card gives one."""
        # To `datasets`, a single underscore hides nothing.
        entered = [
            folder for folder in match.hidden_folders if re.match("_(?!_|tfrebuild$)", posixpath.basename(folder))
        ]
        files = [*match.files, *(file for folder in entered for file in self.storage.walk(folder))]
        self.left_out.add_hidden(match.hidden_folders.difference(entered))
        chosen = {}
        listed_files = [file for file in files if config.splits_of(file.path) is not None]
        raw = set(self.raw.choose(match, listed_files, match.root))
        for file in sorted(files, key=lambda file: file.path):
            splits = config.splits_of(file.path)
            if file.path == config.card:
                self.left_out.add([file], "the dataset card, which says what to read")
            elif splits is None:
                self.left_out.add([file], f"not in the dataset card's config {config.name!r}")
            elif file not in raw and (raw or _SIDECAR.fullmatch(posixpath.basename(file.path))):
                self.left_out.add([] if raw else [file], BY_NAME)
            elif len(splits) > 1:
                raise ConfigError(
                    f"{config.card} puts {file.path} in both {splits[0]!r} and {splits[1]!r}.\n"
                    "Name the files of each split in `input.splits`, with globs."
                )
            else:
                chosen[file] = splits[0] if splits else None
        if not chosen:
            raise DataError(
                f"{config.card} lists no {_ANY_FORMAT} file that is here, in its config {config.name!r}.\n"
                f"Fetch its files, or choose others with a glob, such as {match.root}/*."
            )
        self._absent_splits |= {split: config.card for split in config.patterns or () if split not in chosen.values()}
        found = gaps(file.path for file in chosen)
        # A card may choose a part of a series that is all there.
        self.dataset.missing_shards += [gap for gap in gaps((file.path for file in files), True) if gap in found]
        return chosen

    def _without_sidecars(self, match: Match, pattern: str) -> list[FileInfo]:
        if match.form == "file":
            return match.files
        self.left_out.add_hidden(match.hidden_folders)
        asked_for = match.form == "glob" and _is_sidecar(posixpath.basename(pattern))
        kept = []
        for file in sorted(match.files, key=lambda file: file.path):
            if not asked_for and _is_sidecar(posixpath.basename(file.path)):
                self.left_out.add([file], BY_NAME)
            else:
                kept.append(file)
        if match.form != "glob":
            self._note_gaps(kept)
        return kept

    def _note_gaps(self, files: list[FileInfo]) -> None:
        self.dataset.missing_shards += gaps((file.path for file in files), unless_elsewhere=True)

    def _holds_records(self, files: list[FileInfo]) -> bool:
        """Whether one of these is, or is meant to be, in a format that is known by its content."""
        files = [file for file in files if not _is_sidecar(posixpath.basename(file.path))]
        return any(_SHARD.search(posixpath.basename(file.path)) for file in files) or any(
            holding_records(files[at : at + 64], self.storage) for at in range(0, len(files), 64)
        )

    def _readable(self, candidates: list[FileInfo], outright: set[str]) -> list[InputFile]:
        raw = {name: Recognised(name) for name in set(self.raw.formats.values())}
        heads = iter(heads_of([file for file in candidates if file.path not in self.raw.formats], self.storage))
        pairs = [
            (file, raw.get(self.raw.formats.get(file.path, "")) or _recognised(file, next(heads)))
            for file in candidates
        ]
        families = {
            _family(file.path) for file, kind in pairs if kind.reads and file.size > 0 and kind.format not in raw
        }
        any_gzip = any(kind.compression == "gzip" and kind.reads for _, kind in pairs)
        files, skipped = [], []
        for file, kind in pairs:
            named_as_shard = kind.format in raw or _SHARD.search(posixpath.basename(file.path))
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
                skipped.append(file.path)
            elif kind.reads:
                self.dataset.ignored[file.path] = "empty"
            else:
                self.dataset.ignored[file.path] = f"not a TFRecord file: {kind.problem or 'unknown'}"
                if may_hold_records(kind):
                    self.left_out.add_unaccounted(file.path, str(kind.problem))
                else:
                    skipped.append(file.path)
        if skipped:
            self.dataset.warnings.append(f"skipped, as they hold no records: {listed(skipped, 3)}")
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
        infos = [path for path in self.dataset.ignored if path.endswith("/dataset_info.json")]
        prefixes = tfds_splits(infos, self.storage)
        versions = sorted({posixpath.dirname(each) for each in prefixes if any(f.path.startswith(each) for f in files)})
        if len(versions) > 1 and not all(any(is_within(each, version) for version in versions) for each in patterns):
            problem = f"the input holds several TFDS datasets or versions: {listed(versions)}"
            self._stop_or_warn(ConfigError(f"{problem}.\nName the folder of one; or list each, to read them all."))
        named = name_splits(files, root, described, prefixes)
        self.dataset.warnings += named.warnings
        if not named.doubt:
            return [replace(file, split=min(named.splits[file.path])) for file in files]
        if self.strict:
            raise named.question()
        self.dataset.splits_unclear = True
        self.dataset.warnings.append(f"all files are taken as train, because {named.doubt}")
        return files

    def require_config_known(self) -> None:
        if self.config is not None and self.config not in self.config_names:
            hint = nearest(self.config, self.config_names, "configs") if self.config_names else "Remove that key."
            raise ConfigError(f"input.config: no dataset card in the input lists a config {self.config!r}.\n{hint}")


def _in_saved_order(files: list[FileInfo], shards: dict[str, str | None]) -> list[FileInfo]:
    """The shards of saved datasets change places among themselves."""
    ranks = {path: rank for rank, path in enumerate(shards)}
    saved = [file for file in files if file.path in ranks]
    folders = {folder: rank for rank, folder in enumerate(posixpath.dirname(file.path) for file in saved)}
    in_order = iter(sorted(saved, key=lambda file: (folders[posixpath.dirname(file.path)], ranks[file.path])))
    return [next(in_order) if file.path in ranks else file for file in files]


def _recognised(file: FileInfo, head: bytes) -> Recognised:
    """A file that was cut to nothing must not pass for TFRecords, of which an empty file is a whole one."""
    kind = recognise(head)
    if head and (kind.reads or kind.problem):
        return kind
    named = (each for each in _BY_CONTENT if each.known_by_name and re.search(each.name_pattern, file.path))
    return next((Recognised(each.name) for each in named), kind)


def _is_sidecar(name: str) -> bool:
    return is_hidden(name) or _SIDECAR.fullmatch(name) is not None


def _family(path: str) -> str:
    """What sibling shards' names share: the suffix, or without one, all but the digits."""
    name = re.sub(r"[0-9]+", "", posixpath.basename(path))
    return name[name.index(".") :] if "." in name.rstrip(".") and not name.endswith(".gz") else name
