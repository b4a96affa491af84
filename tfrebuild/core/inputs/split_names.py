"""Finds the splits that a dataset already has, from the names of its files and folders."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tfrebuild.core.errors import ConfigError, listed
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.partitions import key_and_value
from tfrebuild.core.inputs.patterns import below

# The words of Hugging Face's `datasets`, except that `eval`, which is TFX's word for validation, keeps its name.
_SPLIT_OF = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "evaluation"), "test"),
    "eval": "eval",
}
_LONG_WORDS = ("train", "valid", "test", "eval")  # few other words begin with these
_LETTERS = re.compile(r"[^\W\d_]+")
_HUB_SHARD = re.compile(r"(?P<folder>.*/data)/(?P<split>\w+)-[0-9]{5}-of-[0-9]{5}[^/]*\.[^/]*")


@dataclass
class NamedSplits:
    """What the names say. A file's split is clear if it has exactly one."""

    splits: dict[str, set[str]] = field(default_factory=dict)  # by path
    guesses: dict[str, str] = field(default_factory=dict)  # for the suggested config alone
    doubt: str | None = None  # why the user has to say
    warnings: list[str] = field(default_factory=list)

    def question(self, format: str | None = None) -> ConfigError:
        """`format` is one that the config has to name once it names parts of the input."""
        groups: dict[str, list[str]] = {}
        for path, splits in self.splits.items():
            clear = min(splits) if len(splits) == 1 else "SPLIT_NAME"
            groups.setdefault(self.guesses.get(path, clear), []).append(path)
        lines = [
            f"    {split}: {json.dumps(_patterns(paths, self.splits), ensure_ascii=False)}"
            for split, paths in groups.items()
        ]
        return ConfigError(
            f"{self.doubt}.\nSet `input.splits: merge` to take all as train, or name the splits:\n"
            + "\n".join(["input:", *([f"  format: {format}"] if format else []), "  splits:", *lines])
        )


def name_splits(files: Sequence[InputFile], root: str, described: dict[str, str], tfds: dict[str, str]) -> NamedSplits:
    """`described` has the splits that a manifest or a card gives, by path; `tfds` those of TFDS, by prefix."""
    named = NamedSplits()
    renamed: dict[str, str] = {}
    rest = []
    validating = {split for split in tfds.values() if _SPLIT_OF.get(split) == "validation"}
    for file in files:
        spelt = next((split for prefix, split in tfds.items() if file.path.startswith(prefix)), None)
        if split := described.get(file.path):
            named.splits[file.path] = {re.sub(r"\W", "_", split)}
        elif spelt:
            renamed[spelt] = "validation" if validating == {spelt} else re.sub(r"\W", "_", spelt)
            named.splits[file.path] = {renamed[spelt]}
        else:
            rest.append(file)
    if not _by_hub_layout(rest, root, named):
        renamed |= _by_words(rest, root, named)
    named.splits = {file.path: named.splits[file.path] for file in files}
    if not any(named.splits.values()):
        if not named.doubt:
            _ask_about_near_words(root, named)
        named.splits = {path: set() if named.doubt else {"train"} for path in named.splits}
    elif unclear := [path for path, splits in named.splits.items() if len(splits) != 1]:
        named.doubt = (
            f"some files' names say which split they are, but these name none or several: {listed(unclear, 3)}"
        )
    named.warnings += [
        f"what the input calls {word!r} is the split {split!r} here; `input.splits` can name it otherwise"
        for word, split in sorted(renamed.items())
        if word != split and not named.doubt
    ]
    return named


def _by_hub_layout(files: Sequence[InputFile], root: str, named: NamedSplits) -> bool:
    """Hugging Face writes `data/SPLIT-00000-of-00001.parquet`, where the split may have any name."""
    shards = [
        name for file in files if format_named(file.format).columnar and (name := _HUB_SHARD.fullmatch(file.path))
    ]
    if {name["folder"] for name in shards} not in ({root}, {f"{root}/data"}):
        return False
    splits = {name.string: name["split"] for name in shards}
    if not any(map(split_words, splits.values())):
        # Beam and others name their shards so too, after anything.
        if shards[0]["folder"] == root:
            return False
        if len(set(splits.values())) == 1:
            named.warnings.append(f"`datasets` would call the only split {shards[0]['split']!r}; here it is 'train'")
            return False
    named.splits |= {file.path: {splits[file.path]} if file.path in splits else set() for file in files}
    return True


def split_words(name: str) -> frozenset[str]:
    return frozenset(_LETTERS.findall(name.lower())).intersection(_SPLIT_OF)


def would_merge(splits: set[str]) -> bool:
    """Whether the words in these names would make one split of two, as of `train` and `train_holdout`."""
    by_words = [found for split in splits for found in _splits(split_words(split))]
    return len(set(by_words)) < len(by_words)


def split_called(word: str) -> str | None:
    return _SPLIT_OF.get(word.lower())


def splits_of_folders(names: Iterable[str], asks: bool) -> dict[str, str | None]:
    """Of folders side by side that hold images or sounds, and so may be classes, such as `freight_train`.

    With `asks`, a folder that may be held out and would become a class is an error.
    """
    plain = {
        name: _SPLIT_OF.get(re.sub(r"^split=|[-_ ]?([0-9]+|set|data|images)$", "", name.lower())) for name in names
    }
    leading = {name: _SPLIT_OF.get("".join(_LETTERS.findall(name.lower())[:1])) for name in plain}
    if all(plain.values()):
        return plain
    if all(leading.values()) and len(set(leading.values())) > 1:
        return leading
    held_out = [name for name, split in plain.items() if {split, *_splits(split_words(name))} - {"train", None}]
    if held_out and len(plain) > 1 and (asks or len(set(plain.values()) - {None}) > 1):
        others = listed(sorted(plain.keys() - held_out[:1]), 3, repr)
        raise ConfigError(
            f"the folder {held_out[0]!r} may be a split or a class, beside {others}.\n"
            "Name the folder of each split in `input.splits`; or, if they are all classes, set `input.splits: merge`."
        )
    return dict.fromkeys(plain)


def _splits(words: Iterable[str]) -> set[str]:
    return {_SPLIT_OF[word] for word in words}


def _telling_names(path: str, root: str) -> list[str]:
    """The folders' names and the file's, with nothing for a folder that is data. `split=...` overrules the rest."""
    *folders, name = below(path, root)
    stated = [pair for folder in folders if (pair := key_and_value(folder)) and pair[0].lower() == "split"]
    pairs = stated or [key_and_value(folder) or ("split", folder) for folder in folders]
    return [*(value if key.lower() == "split" else "" for key, value in pairs), name]


def _by_words(files: Sequence[InputFile], root: str, named: NamedSplits) -> dict[str, str]:
    """Returns the words that decided, with their splits."""
    by_folder = {}
    by_name = {}
    for file in files:
        *folders, by_name[file.path] = map(split_words, _telling_names(file.path, root))
        by_folder[file.path] = list(filter(None, folders))
    # A word above all the others, as in testing/train and testing/test, describes the whole dataset.
    while files and all(len(words) > 1 and words[0] == by_folder[files[0].path][0] for words in by_folder.values()):
        by_folder = {path: words[1:] for path, words in by_folder.items()}
    deciding = {path: frozenset().union(*by_folder[path]) or words for path, words in by_name.items()}
    named.splits |= {path: _splits(words) for path, words in deciding.items()}
    overruled = [path for path, words in by_name.items() if words and not _splits(words) & named.splits[path]]
    buried = [path for path in overruled if named.splits[path] == {"train"} and is_only_a_split(path)]
    found = _splits(frozenset().union(*deciding.values()))
    if overruled and len(found) == 1 and len(_splits(frozenset().union(*by_name.values()))) > 1:
        named.doubt = f"the folders say that all is {min(found)}, and the files' names that it is not: {overruled[0]}"
        named.guesses = {path: min(_splits(words)) for path, words in by_name.items() if words}
    elif buried and len(buried) < len(files):
        named.doubt = f"the folder says that this is train, and its name that it is held out: {listed(buried, 3)}"
        named.guesses = {path: min(_splits(by_name[path])) for path in buried}
    elif overruled:
        named.warnings.append(f"the folder decides the split, though the name says another: {listed(overruled, 3)}")
    _ask_about_partitions(files, named)
    if any("eval" in deciding[file.path] and format_named(file.format).columnar for file in files):
        named.warnings.append("the split 'eval' keeps its name here, though `datasets` would take it as 'test'")
    return {word: _SPLIT_OF[word] for words in deciding.values() for word in words}


def is_only_a_split(path: str) -> bool:
    """As `test-1.jsonl` is, and `test_scores.jsonl` is not."""
    words = _LETTERS.findall(posixpath.basename(path).partition(".")[0].lower())
    return {*words} <= {*_SPLIT_OF, "of", "data", "set", "split", "part", "shard"}


def _ask_about_partitions(files: Sequence[InputFile], named: NamedSplits) -> None:
    """`set=train` beside `set=test` are probably splits, and `env=dev` beside `env=prod` are not."""
    splits: dict[str, dict[str, str | None]] = defaultdict(dict)  # by key, and then by path
    for file in (file for file in files if named.splits[file.path] <= {"train"}):
        for key, value in file.partition:
            splits[key][file.path] = _SPLIT_OF.get(str(value).lower())
    for key, by_path in splits.items():
        found = set(by_path.values())
        if key.lower() == "split" or found <= {None, "train"}:
            continue
        if "train" in found or None not in found:
            named.doubt = f"the folders {key}=... may be splits, or a feature's values"
            named.guesses = {path: split for path, split in by_path.items() if split}
        else:
            named.warnings.append(f"the folders {key}=... are data, not splits; `input.splits` can name them as splits")


def _ask_about_near_words(root: str, named: NamedSplits) -> None:
    """`trainset` beside anything else may be a split, and so may `mytrain` beside `mytest`; `latest` alone is none."""
    likely = {}
    possible = {}
    for path in named.splits:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", "/".join(_telling_names(path, root)))
        for piece in reversed(_LETTERS.findall(spaced.lower())):
            for word, split in _SPLIT_OF.items():
                if piece == word or (word in _LONG_WORDS and piece.startswith(word)):
                    likely[path] = split
                if piece.startswith(word) or piece.endswith(word):
                    possible[path] = split
    some_differ = len({likely.get(path) for path in named.splits}) > 1
    if some_differ or ("train" in possible.values() and len(set(possible.values())) > 1):
        named.guesses = possible | likely
        named.doubt = f"these names nearly say which split they are: {listed(named.guesses, 3)}"


def _patterns(paths: list[str], everything: Iterable[str]) -> list[str] | str:
    """One glob, if it is short for these files and matches no other."""
    prefix = posixpath.commonprefix(paths)
    exact = sum(path.startswith(prefix) for path in everything) == len(paths)
    if exact and len(paths) >= 4:
        return f"{prefix}*"
    return paths if len(paths) <= 20 else [*paths[:20], "AND_SO_ON"]
