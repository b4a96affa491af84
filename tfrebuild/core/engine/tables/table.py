"""A table, opened as the `Source` that an input would be. This is the one way in which tables are read."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from tfrebuild.core.config.input import Input
from tfrebuild.core.config.model import Columns, Config, Declaration
from tfrebuild.core.engine.tables.choice import Use, table_error
from tfrebuild.core.engine.tables.files import table_files
from tfrebuild.core.engine.tables.json_shapes import as_objects
from tfrebuild.core.errors import ConfigError, DataError, Place
from tfrebuild.core.formats.batch import Batch, Damage, remedy_for
from tfrebuild.core.formats.csv.dialect import CsvLayout, Top
from tfrebuild.core.formats.csv.format import settle_csv
from tfrebuild.core.formats.files import InputFile, Range
from tfrebuild.core.formats.raw.column_rules import ColumnRules
from tfrebuild.core.formats.raw.text import head_of
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.conversions import scanning_only
from tfrebuild.core.inputs.sidecars import read_sidecars
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.records.carrying import carrier_of
from tfrebuild.core.records.fields import Carried
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.core.records.pandas_metadata import said_by_pandas
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.native import _native
from tfrebuild.storage.local import Storage


class Table:
    """Keys are text, to be read as whatever the records' keys are. Values convert as the columns of an input do."""

    def __init__(
        self,
        path: str,
        storage: Storage,
        use: Use,
        declared: Mapping[str, Declaration] | None = None,
        keeps_values: bool = False,
    ) -> None:
        """`declared` is by feature. With `keeps_values`, the output holds what Examples do not, such as decimals."""
        self.path = path
        self.use = use
        self.keys: list[str] = []  # the labels of the key's columns in `source`
        self.values: dict[str, str] = {}  # the label of each feature's column
        self._features: list[FeatureId] = []  # all that the records have, in a format without columns
        self.delimiter = ""  # of a CSV
        self.guessed_headers: list[list[str]] = []  # the key's cells in each row that was taken for a header
        self.cut_lists: list[InputFile] = []  # lists of keys whose lines were cut at the delimiter
        self._declared = declared or {}
        self._keeps_values = keeps_values
        try:
            dataset = table_files(path, storage)
            self.format = format_named(dataset.files[0].format)
            self.format.require_installed()
            self.source = Source(storage, dataset, Conversion(columns=Columns.model_construct(keep=[])))
            self._settle()
        except DataError as error:
            raise self._reworded(error) from None
        dataset = self.source.dataset
        conversion = self.source.conversion
        dataset.sidecars = read_sidecars(Config.model_construct(), dataset, conversion, {}, storage)
        self.warnings = dataset.warnings + [f"{path}: {warning}" for warning in conversion.warnings]
        self._narrow()

    @cached_property
    def labels(self) -> list[str]:
        return list(dict.fromkeys([*self.keys, *self.values.values()]))

    @property
    def unchosen(self) -> list[FeatureId]:
        """Features that the records bring along, since only a columnar format can leave them unread."""
        return [each for each in self._features if each.name not in self.labels]

    def declarations(self) -> dict[str, Declaration]:
        """The config's, by the label of the column. Class names are the records' own affair."""
        given = {label: self._declared[name] for name, label in self.values.items() if name in self._declared}
        return {label: said.model_copy(update={"names": None}) for label, said in given.items()}

    def pieces(self, spans: Iterable[Range], most_bytes: int) -> Iterator[list[tuple[InputFile, Batch]]]:
        piece = []
        size = 0
        for span in spans:
            try:
                for file, batch in self.batches([span]):
                    piece.append((file, batch))
                    size += len(batch.data)
                    if size >= most_bytes:
                        yield piece
                        piece = []
                        size = 0
            except ConfigError:
                # Only a reader that begins at the file's start can name the record's number.
                deque(self.batches([Range(span.file)] if span.start else []), maxlen=0)
                raise
        if piece:
            yield piece

    def batches(self, spans: Iterable[Range] | None = None) -> Iterator[tuple[InputFile, Batch]]:
        """A bad row is an error whatever `input.on_damage` says, since it would change other records."""
        files = self.source.dataset.files
        try:
            for span in map(Range, range(len(files))) if spans is None else spans:
                for item in self.source.reader(span, reuse=False):
                    if isinstance(item, Damage):
                        place = Place(item.path, item.record, item.offset, item.unit)
                        remedy = remedy_for(item.cause) if item.unit != "offset" and item.exact else "Restore the file"
                        raise ConfigError(f"{place}: {item.cause}.\n{remedy}.")
                    yield files[span.file], item
        except DataError as error:
            raise self._reworded(error) from None

    def _reworded(self, error: DataError) -> ConfigError:
        """The formats advise as for an input, whose columns are dropped and declared under their own names."""
        message = str(error).replace("Drop it with `columns.drop`", "Leave it out with `columns` beside `table`")
        for name, label in self.values.items():
            message = message.replace(f"{{{label}: {{", f"{{{name}: {{").replace(
                f"features.{label}.", f"features.{name}."
            )
        return ConfigError(message)

    def _settle(self) -> None:
        storage = self.source.storage
        files = self.source.dataset.files
        if self.format.name == "csv":
            layouts = {file.path: self._csv_layout(file) for file in files}
            rules = ColumnRules(self._allowed(), self.use.decimal, is_table=True)
            self._take(*settle_csv(storage, files, rules, lambda path, _: layouts[path]))
            return
        if self.format.name == "jsonl":
            files, storage = as_objects(files, storage, self.use)
            self.source = replace(self.source, storage=storage)
        # The names come first, because the choice of columns says how each is to be settled.
        section = Input.model_construct(files=[self.path])
        self._take(*self.format.settle(storage, files, self.source.conversion, section))
        names = self._names() or self.use.key_names or ["key"]
        choice = self.use.choose(self.path, names)
        if choice.is_by_position and not self.format.columnar:
            raise table_error(self.path, f"its features have no order.\nName them with {self.use.naming_keys}.")
        self.keys = [names[at] for at in choice.keys]
        self._require_no_index_passed_over()
        self.values = {name: names[at] for name, at in choice.values.items()}
        self._take(*self.format.settle(storage, files, self._allowed(), section))

    def _require_no_index_passed_over(self) -> None:
        """pandas shows an index as the first column, and stores it as the last."""
        if {name.casefold() for name in self.keys} == {name.casefold() for name in self.use.key_names}:
            return
        for schema in self.source.conversion.files.schemas:
            index = (name for name in said_by_pandas(schema).get("index_columns", ()) if isinstance(name, str))
            if others := [name for name in index if name not in self.keys and not name.startswith("__index_level_")]:
                problem = f"the key may be its first column {self.keys[0]!r}, or its index {others[0]!r}"
                raise table_error(self.path, f"{problem}.\nName it with `key_column`.")

    def _take(self, files: list[InputFile], conversion: Conversion) -> None:
        self.source = replace(self.source, dataset=replace(self.source.dataset, files=files), conversion=conversion)

    def _names(self) -> list[str]:
        """Records are read through to find them, and so are damaged files, to name the fault before its effects."""
        files = self.source.dataset.files
        names = list(self.source.conversion.types)
        if not names or any(file.contents and (file.contents.has_damage or file.contents.fault) for file in files):
            scanner = _native.Scanner([])
            for _, batch in self.batches():
                scanner.scan(batch.data, batch.starts)
            self._features = sorted(FeatureId(*each) for each in scanner.names())
            names = [each.name for each in self._features]
        return list(dict.fromkeys([*names, *(name for file in files for name, _ in file.partition)]))

    def _csv_layout(self, file: InputFile) -> CsvLayout:
        """The chosen columns are called after what they are for, as a CSV's own names may be missing or repeated."""
        top = Top(file.path, head_of(self.source.storage, file))
        header = self.use.header(file.path, top.rows)
        choice = self.use.choose(file.path, header.names)
        names = list(header.names or ())
        while names and not names[-1]:
            names.pop()
        names += [""] * (max(header.width, max([*choice.keys, *choice.values.values()]) + 1) - len(names))
        if header.is_guess:
            self.guessed_headers.append([names[at] for at in choice.keys])
        if header.names is None and not choice.values and len(choice.keys) == 1 < len(names):
            self.cut_lists.append(file)
        labels = {at: name for name, at in choice.values.items()}
        labels |= {at: f"(key {part})" for part, at in enumerate(choice.keys)}
        self.keys = [labels[at] for at in choice.keys]
        self.values |= {name: labels[at] for name, at in choice.values.items()}
        self.delimiter = max(self.delimiter, top.delimiter)
        layout = top.layout(header.first_row, names, trims=True, lenient=True)
        return replace(layout, names=[labels.get(at, f"({name})") for at, name in enumerate(names)])

    def _allowed(self) -> Conversion:
        """A float64 is never rounded here. That is for the writer, which knows what the output holds."""
        declared = self.declarations()
        for label in self.keys:
            stored = self.source.conversion.types.get(label)
            is_integer = not self.format.suffixes and stored and stored.value == pa.uint64()
            declared[label] = Declaration.model_validate({"as": "int64" if is_integer else "text"})
        return Conversion(declared, Columns.model_construct(keep=self.labels), keeps_values=self._keeps_values)

    def _narrow(self) -> None:
        """Only the chosen columns are read, and the records carry what no feature holds."""
        conversion = self.source.conversion
        carried: dict[str, Carried] = {}
        for label in self.labels:
            content = conversion.declared.get(label, Declaration()).content
            carriers = {carrier_of(kind.value) for kind in conversion.files.types.get(label, ())}
            if "float64" in carriers and content in (None, "text", "float64"):
                carried[label] = "float64"
            elif "decimal" in carriers and self._keeps_values and not content:
                carried[label] = "decimal"
        scanned = scanning_only(self.source, self.labels).conversion
        self.source = replace(self.source, conversion=replace(scanned, carried=carried, for_rules=False))
