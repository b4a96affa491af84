"""A source distribution of the running tfrebuild, for workers to compile: a laptop's binary may not fit them."""

import importlib.metadata
import io
import os
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tfrebuild import core
from tfrebuild.core import VERSION

_SOURCES = (".py", ".pyi", ".cc", ".h", ".jinja", ".css")

_PYPROJECT = """\
[build-system]
requires = ["setuptools>=77", "pybind11>=2.13"]
build-backend = "setuptools.build_meta"
"""
_SETUP = """\
import runpy

from setuptools import find_packages, setup

setup(
    name="tfrebuild",
    version={version!r},
    install_requires={requirements!r},
    packages=find_packages(),
    package_data={{"": {patterns!r}}},
    **runpy.run_path("tfrebuild/native/extension.py")["setup_arguments"]("tfrebuild/native"),
)
"""


def _sources() -> Iterator[tuple[str, bytes]]:
    root = Path(core.__file__).parent.parent
    paths = (Path(folder, name) for folder, _, names in os.walk(root, followlinks=True) for name in names)
    return (
        (str(path.relative_to(root.parent)), path.read_bytes()) for path in sorted(paths) if path.suffix in _SOURCES
    )


def build_sdist(folder: str, with_aws: bool) -> str:
    requirements = [line for line in importlib.metadata.requires("tfrebuild") or () if "extra ==" not in line]
    # These decide the bytes of the output, and what the job's pickle means, so workers get the same versions.
    requirements += [
        f"{name}=={importlib.metadata.version(name)}" for name in ("cloudpickle", "pyarrow", "pydantic", "zlib-ng")
    ]
    with suppress(importlib.metadata.PackageNotFoundError):
        requirements.append(f"array-record=={importlib.metadata.version('array-record')}")
    requirements.append(f"apache-beam[gcp{',aws' * with_aws}]=={importlib.metadata.version('apache-beam')}")
    setup = _SETUP.format(version=VERSION, requirements=requirements, patterns=[f"*{suffix}" for suffix in _SOURCES])
    path = f"{folder}/tfrebuild-{VERSION}.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for name, content in (("pyproject.toml", _PYPROJECT.encode()), ("setup.py", setup.encode()), *_sources()):
            member = tarfile.TarInfo(f"tfrebuild-{VERSION}/{name}")
            member.size, member.mtime = len(content), 1_000_000_000  # a wheel cannot hold dates before 1980
            archive.addfile(member, io.BytesIO(content))
    return path
