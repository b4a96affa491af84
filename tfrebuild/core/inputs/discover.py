"""From the config's `input` to the files to read, in order, each with its format and split."""

import posixpath
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.parse import unquote

from tfrebuild.core.config.model import Input
from tfrebuild.core.errors import ConfigError, DamageError, DataError, listed
from tfrebuild.core.formats.files import Dataset, InputFile, split_order
from tfrebuild.core.formats.sniff import HEAD_BYTES
from tfrebuild.core.formats.table import all_formats, format_named, recognise
from tfrebuild.core.inputs.manifest import COMMITTING, read_manifest, shards_of
from tfrebuild.core.inputs.patterns import SERIES, Match, below, expand, is_hidden, natural_order
from tfrebuild.core.inputs.split_names import settle_splits, splits_named, tfds_splits
from tfrebuild.storage.local import FileInfo, Storage, is_url, real

_SIDECAR = re.compile(
    r"readme|licen[cs]e|.*\.(jsonl?|pbtxt|idx|index|tfindex|txt|pb|spec|md|html|ya?ml|csv|tsv|crc|py|ipynb|log)",
    re.IGNORECASE,
)
_SHARD = re.compile("|".join(["-[0-9]+-of-[0-9]+", *(each.name_pattern for each in all_formats())]), re.IGNORECASE)
_TITLES = [each.title for each in all_formats()]


def discover(section: Input, storage: Storage, strict: bool = True) -> Dataset:
    """Without `strict`, unclear splits and a rebuilt dataset's missing shards are left for the caller to notice."""
    finder = _Finder(storage, strict, section.on_damage == "skip")
    if isinstance(section.splits, dict):
        for split, patterns in section.splits.items():
            finder.add([replace(file, split=split) for file in finder.find(patterns, None)], f"split {split!r}")
    else:
        for source, patterns in (section.sources or {"": section.files or []}).items():
            files = finder.find(patterns, section.splits)
            finder.add([replace(file, source=source or None) for file in files], f"source {source!r}")
    dataset = finder.dataset
    dataset.files.sort(key=lambda file: (split_order(file.split), file.source or ""))
    return dataset


class _Finder:
    def __init__(self, storage: Storage, strict: bool, skips_damage: bool) -> None:
        self.storage = storage
        self.strict = strict
        self.skips_damage = skips_damage
        self.dataset = Dataset()
        self.owners: dict[str, str] = {}

    def add(self, files: list[InputFile], owner: str) -> None:
        for file in files:
            if (other := self.owners.setdefault(real(file.path), owner)) != owner:
                raise ConfigError(f"{file.path} is in both the {other} and the {owner}.\nNarrow one of the patterns.")
            self.dataset.ignored.pop(file.path, None)
        self.dataset.files += files

    def find(self, patterns: list[str], splits: str | None) -> list[InputFile]:
        candidates: dict[str, FileInfo] = {}
        outright: set[str] = set()
        listed_splits: dict[str, str] = {}
        roots = []
        for pattern in patterns:
            match = expand(pattern, self.storage)
            roots.append(match.root)
            shards = self._rebuilt(match)
            listed_splits |= shards or {}
            files = self._without_sidecars(match, pattern) if shards is None else self._listed(match, shards)
            for file in files:
                kept = candidates.setdefault(real(file.path), file)
                if shards is not None or match.form in ("file", "series"):
                    outright.add(kept.path)
        # A manifest knows the order of its shards, whatever they are called.
        ranks = {path: rank for rank, path in enumerate(listed_splits)}
        ordered = sorted(candidates.values(), key=lambda file: (ranks.get(file.path, -1), natural_order(file.path)))
        found = self._readable(ordered, outright)
        if not found and (self.strict or not listed_splits):
            others = listed((f"{posixpath.basename(path)} ({why})" for path, why in self.dataset.ignored.items()), 3)
            raise DataError(f"no {' or '.join(_TITLES)} file is in {listed(patterns)}.\nIt holds only: {others}.")
        root = posixpath.dirname(posixpath.commonprefix([f"{folder}/" for folder in roots]))
        found = _with_partitions(found, root)
        return self._with_splits(found, root, listed_splits) if splits == "auto" else found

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
            if self.strict and not self.skips_damage:
                raise DamageError(
                    f"{problem}.\nRestore them, or set `input.on_damage: skip` to keep every intact record."
                )
            self.dataset.warnings.append(problem)
        others = sorted(present.keys() - shards.keys())
        self.dataset.ignored |= dict.fromkeys(others, "not a shard in the manifest")
        if extra := [path for path in others if path.startswith(f"{match.root}/data/")]:
            self.dataset.warnings.append(f"skipped, as the manifest does not list them: {listed(extra, 3)}")
        return [present[path] for path in shards if path in present]

    def _without_sidecars(self, match: Match, pattern: str) -> list[FileInfo]:
        if match.form == "file":
            return match.files
        self.dataset.ignored |= dict.fromkeys(sorted(match.hidden_folders), "a hidden folder")
        asked_for = match.form == "glob" and _is_sidecar(posixpath.basename(pattern))
        kept = []
        for file in sorted(match.files, key=lambda file: file.path):
            if not asked_for and _is_sidecar(posixpath.basename(file.path)):
                self.dataset.ignored[file.path] = "a sidecar, by its name"
            else:
                kept.append(file)
        if match.form != "glob":
            self.dataset.warnings += _gaps(kept)
        return kept

    def _readable(self, candidates: list[FileInfo], outright: set[str]) -> list[InputFile]:
        def head(file: FileInfo) -> bytes:
            return self.storage.read(file.path, HEAD_BYTES) if file.size > 0 else b""

        with ThreadPoolExecutor(16) as pool:
            remote = any(is_url(file.path) for file in candidates)
            sniffed = [recognise(data) for data in (pool.map(head, candidates) if remote else map(head, candidates))]
        pairs = list(zip(candidates, sniffed, strict=True))
        families = {_family(file.path) for file, kind in pairs if kind.reads and file.size > 0}
        any_gzip = any(kind.compression == "gzip" and kind.reads for kind in sniffed)
        files, skipped = [], []
        for file, kind in pairs:
            compression, problem, reads = kind.compression, kind.problem, kind.reads
            named_as_shard = _SHARD.search(posixpath.basename(file.path))
            sibling = _family(file.path) in families or (compression == "gzip" and not problem and any_gzip)
            expected = file.path in outright or named_as_shard or sibling
            if file.size < 0 and expected:
                raise DamageError(f"{file.path} is a dead link, or no regular file.\nRestore it, or remove it.")
            if expected or (reads and file.size > 0):
                files.append(InputFile(file.path, file.size, file.modified, kind.format, compression, problem))
            else:
                self.dataset.ignored[file.path] = "empty" if reads else f"not a TFRecord file: {problem or 'unknown'}"
                skipped += [] if reads else [file.path]
        if skipped:
            self.dataset.warnings.append(f"skipped, as neither {' nor '.join(_TITLES)}: {listed(skipped, 3)}")
        return files

    def _with_splits(self, files: list[InputFile], root: str, listed_splits: dict[str, str]) -> list[InputFile]:
        infos = [path for path in self.dataset.ignored if path.endswith("/dataset_info.json")]
        prefixes = tfds_splits(infos, self.storage)
        if len(versions := sorted({posixpath.dirname(prefix) for prefix in prefixes})) > 1:
            self.dataset.warnings.append(f"the input holds several TFDS datasets or versions: {listed(versions)}")
        named = {}
        for file in files:
            known = {listed_splits[file.path]} if file.path in listed_splits else set()
            known = known or {split for prefix, split in prefixes.items() if file.path.startswith(prefix)}
            named[file.path] = known or splits_named(below(file.path, root))
        if not self.strict and any(len(splits) != 1 for splits in named.values()):
            self.dataset.splits_unclear = any(named.values())
            return files
        splits = settle_splits(named)
        return [replace(file, split=splits[file.path]) for file in files]


def _is_sidecar(name: str) -> bool:
    return is_hidden(name) or _SIDECAR.fullmatch(name) is not None


def _family(path: str) -> str:
    """What sibling shards' names share: the suffix, or without one, all but the digits."""
    name = re.sub(r"[0-9]+", "", posixpath.basename(path))
    return name[name.index(".") :] if "." in name.rstrip(".") and not name.endswith(".gz") else name


def _gaps(files: list[FileInfo]) -> list[str]:
    series = defaultdict(set)
    for file in files:
        if name := SERIES.fullmatch(file.path):
            series[name["stem"], name["shards"], name["suffix"]].add(int(name["shard"]))
    warnings = []
    for (stem, count, suffix), present in series.items():
        first = int(int(count) in present)  # some writers count from 1
        if (absent := int(count) - len(present)) > 0:
            numbers = [n for n in range(first, first + min(int(count), len(present) + 5)) if n not in present][:5]
            shown = ", ".join(f"{n:0{len(count)}}" for n in numbers) + (", ..." if absent > 5 else "")
            warnings.append(f"{stem}-*-of-{count}{suffix}: {absent} of {int(count)} shards are missing ({shown})")
    return warnings


def _with_partitions(files: list[InputFile], root: str) -> list[InputFile]:
    """Spark and Hive keep a partition column only in folder names such as `label=3`."""
    found = [
        [unquote(name).partition("=")[::2] for name in below(file.path, root)[:-1] if "=" in name]
        if format_named(file.format).columnar
        else []
        for file in files
    ]
    found = [[pair for pair in pairs if pair[1] != "__HIVE_DEFAULT_PARTITION__"] for pairs in found]
    texts = {name for pairs in found for name, value in pairs if not re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value)}
    return [
        replace(file, partition=tuple((name, value if name in texts else int(value)) for name, value in pairs))
        for file, pairs in zip(files, found, strict=True)
    ]
