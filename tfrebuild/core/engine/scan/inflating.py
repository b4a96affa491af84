"""Inflates compressed files once, into temporary plain ones, which both passes read and any number of cores share."""

import os
import shutil
from dataclasses import dataclass, replace

from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.registry import format_named
from tfrebuild.storage.local import Storage


@dataclass(frozen=True)
class Inflater:
    storage: Storage
    folder: str
    least_free: int  # bytes to leave on the folder's disk

    def inflate(self, files: dict[int, InputFile], progress: Progress) -> list[tuple[int, InputFile]]:
        """By number, those that got a copy. The others are read as they are, so that damage is the scan's to judge."""
        copies = (
            (number, self._copy(file, f"{self.folder}/{number}.inflated", progress)) for number, file in files.items()
        )
        return [(number, replace(files[number], inflated=copy)) for number, copy in copies if copy]

    def _copy(self, file: InputFile, path: str, progress: Progress) -> InputFile | None:
        read = 0
        written = 0
        with self.storage.create(path) as target:
            for item in format_named(file.format).unpacked(self.storage, file):
                progress.check()
                if item is None or shutil.disk_usage(self.folder).free < self.least_free:
                    os.remove(path)
                    progress.count("bytes_surveyed", -read)
                    progress.count("bytes_inflated", -written)
                    return None
                written += target.write(item[0])
                progress.count("bytes_surveyed", item[1] - read)
                progress.count("bytes_inflated", len(item[0]))
                read = item[1]
        return InputFile(path, written, os.stat(path).st_mtime_ns, file.format)
