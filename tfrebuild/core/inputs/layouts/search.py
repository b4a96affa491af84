"""What the recognisers of layouts are given, and what they give back."""

from dataclasses import dataclass, field

from tfrebuild.core.config.input import Input
from tfrebuild.core.errors import DamageError, RebuildError
from tfrebuild.core.formats.files import Dataset, InputFile
from tfrebuild.core.inputs.left_out import LeftOut
from tfrebuild.core.inputs.raw_files import RawFinder
from tfrebuild.storage.local import FileInfo, Storage


@dataclass
class Claim:
    layout: str | None  # a key of `TITLES`
    files: list[FileInfo] = field(default_factory=list)
    entries: list[InputFile] = field(default_factory=list)  # each stands for many files, and has its format already
    splits: dict[str, str] = field(default_factory=dict)  # by path, where the layout says them
    order: list[str] = field(default_factory=list)  # of the files in one folder, where their names do not give it
    root: str | None = None  # below which names may say splits, if that is not where the match starts


class Search:
    """The state of one look at a config's `input`."""

    def __init__(self, section: Input, storage: Storage, strict: bool) -> None:
        self.section = section
        self.storage = storage
        self.strict = strict
        self.dataset = Dataset()
        self.left_out = LeftOut(self.dataset, storage, is_chosen=section.format is not None)
        self.raw = RawFinder(section, storage, self.left_out)
        self.config_names: list[str] = []  # in the cards
        self.absent_splits: dict[str, str] = {}  # the card that lists each

    def allows(self, format: str) -> bool:
        return self.section.format in (None, format)

    def report_loss(self, problem: str) -> None:
        if self.strict and self.section.on_damage != "skip":
            raise DamageError(f"{problem}.\nRestore them, or set `input.on_damage: skip` to keep every intact record.")
        self.dataset.warnings.append(problem)

    def stop_or_warn(self, error: RebuildError) -> None:
        """A command that only looks goes on."""
        if self.strict:
            raise error
        self.dataset.warnings.append(str(error).partition(".\n")[0])
