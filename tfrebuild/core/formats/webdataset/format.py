"""WebDataset: tars in which the members that share a key are one record."""

import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core import limits
from tfrebuild.core.config.input import Input
from tfrebuild.core.config.model import Declaration
from tfrebuild.core.errors import DataError, listed
from tfrebuild.core.formats.contents import Contents
from tfrebuild.core.formats.files import InputFile, changed
from tfrebuild.core.formats.format import TableWriter
from tfrebuild.core.formats.jsonl.fields import JsonFields
from tfrebuild.core.formats.jsonl.format import look_at_lines, parsed_lines
from tfrebuild.core.formats.media.kinds import MEDIA, as_media, described, kind_of
from tfrebuild.core.formats.media.npy_files import without_header
from tfrebuild.core.formats.raw.base import COMPRESSED, Block, RawFormat, no_columns, stored_blocks
from tfrebuild.core.formats.raw.cells import BlockSurvey, Survey
from tfrebuild.core.formats.raw.column_rules import ColumnRules
from tfrebuild.core.formats.raw.text import each_file
from tfrebuild.core.formats.raw.writing import SUFFIXES
from tfrebuild.core.formats.streams import open_stream
from tfrebuild.core.formats.webdataset.members import CutShort, Forwards, Sample, samples_in
from tfrebuild.core.formats.webdataset.writer import KEY, TarWriter, features_of_members
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.from_arrow import EVERY_COLUMN, Conversion
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Arrow
from tfrebuild.storage.local import Storage, is_url

_BLOCK_BYTES = 4 << 20
_PARSED = {"cls": pa.int64(), "txt": pa.string(), "json": None}
_CLASS = re.compile(rb"\s*-?[0-9]{1,18}\s*")
_SPLIT_FOLDER = re.compile(r"(?<![^/])(train(?:ing)?|test(?:ing)?|val(?:id|idation)?|dev|eval)/", re.IGNORECASE)


@dataclass(frozen=True, eq=False, kw_only=True)
class _TarContents(Contents):
    spellings: dict[bytes, int]
    nulls: dict[str, bool]  # as in `JsonFields`
    declared: Mapping[str, Declaration]

    @property
    def record_bytes(self) -> int:
        return self.size


@dataclass
class _Found:
    survey: Survey
    extensions: Counter[str] = field(default_factory=Counter)  # the samples that have each
    unnamed: list[str] = field(default_factory=list)
    folders: set[str] = field(default_factory=set)  # that are named like a split


def _json_lines(samples: list[Sample]) -> bytes:
    """A line for each, so that one parser reads them all. It is blank for a sample that is already at fault."""
    members = (b"" if each.fault else b'{"json":%s}' % (each.members.get("json") or b"null") for each in samples)
    return b"".join(member.replace(b"\n", b"\r") + b"\n" for member in members)


def _parsed(declared: Mapping[str, Declaration]) -> dict[str, Any]:
    """The types of the members that are not just bytes."""
    has_names = declared.get("cls", Declaration()).content == "text"
    return _PARSED | {"cls": pa.string()} if has_names else _PARSED


def _checked(
    path: str, samples: list[Sample], types: dict[str, Any], spellings: dict[bytes, int] | None = None
) -> BlockSurvey:
    """Gives each sample its fault, if it has one."""
    texts = [extension for extension, kind in types.items() if kind == pa.string()]
    for sample in samples:
        number = None if "cls" in texts else sample.members.get("cls")
        if number is not None and not _CLASS.fullmatch(number):
            sample.fault = f"the member '{sample.key}.cls' is no whole number (for names, declare `cls` `as: text`)"
        for extension in texts:
            text = sample.members.get(extension)
            if text is not None and not _native.is_utf8(arrays.strings_of(arrays.binary_of([text])))[0]:
                sample.fault = f"the member '{sample.key}.{extension}' is not UTF-8 text"
    found = look_at_lines(path, _json_lines(samples), spellings)
    for at, cause in found.faults_from(0):
        samples[at].fault = f"the member '{samples[at].key}.json' does not read: {cause.replace('line', 'member')}"
    return found._replace(
        faults=[(at, each.fault.encode(errors="replace")) for at, each in enumerate(samples) if each.fault]
    )


def _survey(storage: Storage, file: InputFile, types: dict[str, Any], most_bytes: int | None) -> _Found:
    found = _Found(Survey(file.path, "sample", [0], [1]))
    held = list[Sample]()
    seen: dict[int, int] = {}  # hashes of each key's extensions, by its own

    def end_block() -> None:
        if held:
            found.survey.add(held[-1].end - found.survey.starts[-1], _checked(file.path, held, types), by_path=True)
            found.folders.update(name.lower() for each in held for name in _SPLIT_FOLDER.findall(each.key))
            found.extensions.update(extension for each in held if not each.fault for extension in each.members)
            held.clear()

    with closing(open_stream(storage, file)) as stream:
        buffered = io.BufferedReader(Forwards(stream), 4 << 20 if is_url(file.path) else 16 << 10)
        try:
            for sample in samples_in(file.path, buffered, _PARSED.__contains__, found.unnamed):
                held.append(sample)
                extensions = hash(frozenset(sample.members))
                if seen.setdefault(hash(sample.key), extensions) != extensions:
                    raise DataError(
                        f"{file.path}: the members of {sample.key!r} lie apart, and so would make several records.\n"
                        "Pack the tar again with `tar --sort=name`."
                    )
                if sample.end - found.survey.starts[-1] >= _BLOCK_BYTES:
                    end_block()
                if most_bytes is not None and sample.end >= most_bytes:
                    break
        except CutShort as error:
            found.survey.fault = str(error)
        found.survey.fault = stream.fault or found.survey.fault
    end_block()
    return found


def _dots_in_keys(surveyed: list[tuple[InputFile, _Found]], declared: Mapping[str, Declaration]) -> dict[str, str]:
    """`img.v2.jpg` would have the key `img` and a column of its own, unlike `seg.png`, which many samples have.

    Numbered members, as in `blues.00017.wav`, are taken for files of their own if they outnumber the samples.
    """
    counts = sum((found.extensions for _, found in surveyed), Counter[str]())
    samples = sum(found.survey.rows for _, found in surveyed)
    stems = Counter[str]()  # `mask.png` counts with `mask.jpg`
    for extension, count in counts.items():
        stems[extension.rpartition(".")[0]] += count
    numbered = set(filter(str.isdecimal, stems))
    if any(name.rpartition(".")[0] in numbered for name in declared):
        stems.update(numbered)
        numbered = set()
    doubts = {}
    for file, found in surveyed:
        for extension in found.extensions.keys() - declared.keys():
            stem = extension.rpartition(".")[0]
            is_alone = stems[stem] == 1 and (samples > 1 or extension[0].isdigit())
            if (is_alone and "." in extension.removesuffix(".gz")) or (stem in numbered and len(numbered) > samples):
                content = kind_of(extension) if kind_of(extension) in ("image", "audio") else "bytes"
                doubts[extension] = (
                    f"{file.path}: a key ends at the first dot of a name, so {extension!r} would be a column.\n"
                    "If the files are records of their own, rename them or unpack the tar. If that column is meant, "
                    f'declare `schema: {{features: {{"{extension}": {{as: {content}}}}}}}`.'
                )
    return dict(sorted(doubts.items()))


def _splits_inside(surveyed: list[tuple[InputFile, _Found]], section: Input) -> dict[str, str]:
    """A tar of `train/` and `test/` would be one split."""
    holding = {name: file.path for file, found in surveyed if file.split == "train" for name in found.folders}
    held_out = sorted(name for name in holding if not name.startswith("train"))
    if section.splits != "auto" or not 0 < len(held_out) < len(holding):
        return {}
    problem = f"{holding[held_out[0]]} holds the folder {held_out[0]!r}, which would be in one split with `train`"
    remedy = f"Unpack it; or set `input.splits: merge`, and divide the records by `{KEY}` with `split.by`"
    return {EVERY_COLUMN: f"{problem}.\n{remedy}."}


class WebDataset(RawFormat):
    name = "webdataset"
    is_table = False
    title = "WebDataset"
    suffixes = rf"\.tar{COMPRESSED}|\.tgz"

    def settle(
        self, storage: Storage, files: Sequence[InputFile], allowed: Conversion, section: Input
    ) -> tuple[list[InputFile], Conversion]:
        types = _parsed(allowed.declared)
        surveyed = each_file(storage, files, lambda file, _: _survey(storage, file, types, allowed.sample_bytes))
        rules = ColumnRules(allowed)
        json = JsonFields((found.survey for _, found in surveyed), rules)
        extensions = sorted({extension for _, found in surveyed for extension in found.extensions} - {"json"})
        if len(extensions) > limits.EXTENSIONS:
            raise DataError(
                f"{files[0].path}: the members pass the limit of {limits.EXTENSIONS:,} different extensions, such as "
                f"{listed(extensions, 3)}.\nA key ends at the first dot of a name, so rename members that have more."
            )
        doubts = _dots_in_keys(surveyed, allowed.declared) | _splits_inside(surveyed, section)
        rules.allowed = replace(allowed, doubts=allowed.doubts | doubts)
        kinds = {name: kind_of(name) for name in extensions}
        columns = [(KEY, pa.string()), *((n, types.get(n, MEDIA if kinds[n] else pa.binary())) for n in extensions)]
        columns += [(each.name, each.type) for each in json.schema if not pa.types.is_null(each.type)]
        schema = described(columns, kinds, {})
        for file, found in surveyed:
            if found.unnamed:
                rules.warnings.append(
                    f"{file.path}: left out, as their names are not KEY.EXTENSION: {listed(found.unnamed, 3)}"
                )
        known = {"schema": schema, "spellings": json.spellings, "nulls": json.nulls, "declared": allowed.declared}
        settled = [replace(file, contents=_TarContents(**found.survey.contents(), **known)) for file, found in surveyed]
        conversion = rules.conversion(schema, settled)
        as_bytes = Declaration.model_validate({"as": "bytes"})
        opaque = {name: as_bytes for name, kind in columns if kind == pa.binary()}
        return settled, replace(conversion, inherited=opaque | conversion.inherited)

    def blocks(self, storage: Storage, file: InputFile, numbers: Sequence[int], names: list[str]) -> Iterator[Block]:
        contents = file.surveyed
        assert isinstance(contents, _TarContents)
        wanted = {*names, *_PARSED}.__contains__
        for number, data in stored_blocks(storage, file, numbers):
            first, end = contents.firsts[number : number + 2].tolist()
            try:
                stretch = io.BufferedReader(io.BytesIO(data + bytes(1024)))
                samples = list(samples_in(file.path, stretch, wanted, [], is_whole=False))
            except CutShort:
                raise changed(file.path) from None
            if len(samples) != end - first:
                raise changed(file.path)
            found = _checked(file.path, samples, _parsed(contents.declared), contents.spellings)
            sound = [sample for sample in samples if not sample.fault]
            columns = [_column(file, name, sound, found) for name in names] if sound else []
            rows = pa.RecordBatch.from_arrays(columns, names) if columns else no_columns(len(sound))
            yield Block(rows, found.row_lines.astype(np.int64) + first, found.faults_from(first))

    def spelt_nulls(self, files: Sequence[InputFile]) -> dict[str, bool] | None:
        """Only the fields that every sample has, since a reader may count on those."""
        contents = files[0].surveyed
        assert isinstance(contents, _TarContents)
        nulls = {label: True for label, is_always_there in contents.nulls.items() if is_always_there}
        return None if "json" in nulls else nulls or None

    def suffix(self, codec: str) -> str:
        return f".tar{SUFFIXES[codec]}"

    def table_writer(self, file: Any, schema: Any, codec: str) -> TableWriter:
        return TarWriter(file, schema, codec)

    def card_features(self, fields: Fields, schema: Any, noted: set[str]) -> list[dict[str, Any]] | None:
        """Without them `datasets` would take its columns from the first five samples."""
        return features_of_members(noted)


def _column(file: InputFile, name: str, samples: list[Sample], json: BlockSurvey) -> Arrow:
    contents = file.surveyed
    assert isinstance(contents, _TarContents)
    feature = contents.schema.field(name)
    if name == "json":
        return parsed_lines(file.path, json.tidied, len(samples), pa.schema([feature])).column(0)
    values = [each.key.encode() if name == KEY else each.members.get(name) for each in samples]
    known = np.array([value is not None for value in values])
    if feature.type == pa.int64():
        return arrays.to_arrow(np.array([int(value or 0) for value in values], np.int64), known)
    if name == "cls":
        values = [value and value.strip() for value in values]
    elif said := contents.declared.get(name):
        members = (f"{file.path}/{each.key}.{name}" for each in samples)
        values = [without_header(path, value or b"", name, said) for path, value in zip(members, values, strict=True)]
    filled = arrays.binary_of(value or b"" for value in values)
    column = pa.Array.from_buffers(pa.binary(), len(values), [arrays.validity(known), *filled.buffers()[1:]])
    return as_media(column) if feature.type == MEDIA else column.view(feature.type)


FORMAT = WebDataset()
