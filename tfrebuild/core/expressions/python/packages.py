"""Installed packages: which files belong to one, and a digest that changes when it does."""

import hashlib
import os
import re
import sys
import sysconfig
from functools import lru_cache
from importlib.metadata import Distribution, distributions
from pathlib import PurePosixPath

from tfrebuild.storage.local import FileInfo, Storage

_STANDARD = sysconfig.get_path("stdlib") + os.sep
_TFREBUILD = str(PurePosixPath(__file__).parents[3]) + os.sep
_FIRST_NAME = re.compile(r"^(\w+)[./]", re.MULTILINE)  # of a path in a distribution's list of files
_REQUIRED_NAME = re.compile(r"[\w.-]+")
_MOST_HASHED_BYTES = 4 << 20
_NEVER_RUN = ("__pycache__", "include", "tests")


def is_standard(path: str) -> bool:
    """Whether it is part of Python, or of tfrebuild."""
    return path.startswith(("<frozen ", _TFREBUILD)) or (path.startswith(_STANDARD) and "-packages/" not in path)


def is_installed(path: str) -> bool:
    return package_of(path) is not None or bool(re.search(r"\.(dist|egg)-info/", path))


def package_of(path: str) -> str | None:
    """The top-level folder or module that holds this file, if a distribution installed it."""
    if not os.path.isabs(path):
        return None
    entry = PurePosixPath(path.replace("/__pycache__/", "/"))
    for folder in entry.parents:
        if _module_name(entry.name) in _owners_in(str(folder)):
            return str(entry)
        entry = folder
    return None


def _module_name(file_name: str) -> str:
    return file_name.partition(".")[0]


def _owners_in(folder: str) -> dict[str, list[Distribution]]:
    """By the top-level names that they installed there."""
    return _owners(folder, os.stat(folder).st_mtime_ns) if folder in sys.path and os.path.isdir(folder) else {}


@lru_cache(maxsize=256)
def _owners(folder: str, modified: int) -> dict[str, list[Distribution]]:
    """`modified` only ends the life of a remembered answer."""
    owners: dict[str, list[Distribution]] = {}
    for distribution in distributions(path=[folder]):
        names = set(_FIRST_NAME.findall(distribution.read_text("RECORD") or ""))
        # Debian's packages list no files. Nor does a project's own folder, whose modules are sources.
        if not names and folder.endswith("-packages"):
            names = set((distribution.read_text("top_level.txt") or "").split())
        for name in names:
            owners.setdefault(name, []).append(distribution)
    return owners


def package_digest(package: str) -> str:
    """Of its files, and of the versions of all that it requires. Installing it again elsewhere gives the same."""
    folder, name = os.path.split(package)
    storage = Storage()
    if storage.is_folder(package):
        files = list(storage.walk(package, lambda path: os.path.basename(path) not in _NEVER_RUN))
    else:
        files = [FileInfo.of(package, os.stat(package))]
    contents = _contents_digest(folder, tuple(sorted(files, key=lambda file: file.path)))
    searched = tuple((each, os.stat(each).st_mtime_ns) for each in sys.path if os.path.isdir(each))
    versions = _versions(folder, _module_name(name), searched)
    return hashlib.sha256(repr((contents, versions)).encode()).hexdigest()


@lru_cache(maxsize=64)
def _contents_digest(folder: str, files: tuple[FileInfo, ...]) -> str:
    """Large files are libraries and models, which change with a version, so they count by their sizes."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(ascii((file.path.removeprefix(folder), file.size)).encode())
        if 0 < file.size <= _MOST_HASHED_BYTES:
            digest.update(Storage().read(file.path))
    return digest.hexdigest()


@lru_cache(maxsize=256)
def _versions(folder: str, module: str, searched: object) -> list[tuple[str, str]]:
    """`searched` only ends the life of a remembered answer, since installing anything changes a folder's time."""
    found: set[tuple[str, str]] = set()
    asked: set[str] = set()
    pending = list(_owners_in(folder).get(module, []))
    while pending:
        metadata = pending.pop().metadata
        found.add((str(metadata["Name"]), str(metadata["Version"])))
        for requirement in metadata.get_all("Requires-Dist") or ():
            name = _REQUIRED_NAME.match(requirement)
            if name and name[0] not in asked and not re.search(r";.*\bextra\b", requirement):
                asked.add(name[0])
                pending += list(distributions(name=name[0]))[:1]
    return sorted(found)
