"""A source distribution of the running tfrebuild, for workers to compile: a laptop's binary may not fit them."""

import importlib.metadata
import io
import tarfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from tfrebuild.core import VERSION

_LAYERS = ("pipelines", "transforms", "core", "native")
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
    """In a checkout the layers lie side by side; installed, they lie inside the package."""
    found: dict[str, Path] = {}
    for package in ("tfrebuild", *(f"tfrebuild.{layer}" for layer in _LAYERS)):
        folder = Path(import_module(package).__path__[0])
        found |= {f"{package.replace('.', '/')}/{path.relative_to(folder)}": path for path in folder.rglob("*")}
    return ((name, path.read_bytes()) for name, path in sorted(found.items()) if path.suffix in _SOURCES)


def build_sdist(folder: str, with_aws: bool) -> str:
    requirements = [line for line in importlib.metadata.requires("tfrebuild") or () if "extra ==" not in line]
    # These decide the bytes of the output, and what the job's pickle means, so workers get the same versions.
    requirements += [
        f"{name}=={importlib.metadata.version(name)}" for name in ("cloudpickle", "pyarrow", "pydantic", "zlib-ng")
    ]
    requirements.append(f"apache-beam[gcp{',aws' * with_aws}]=={importlib.metadata.version('apache-beam')}")
    setup = _SETUP.format(version=VERSION, requirements=requirements, patterns=[f"*{suffix}" for suffix in _SOURCES])
    path = f"{folder}/tfrebuild-{VERSION}.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for name, content in (("pyproject.toml", _PYPROJECT.encode()), ("setup.py", setup.encode()), *_sources()):
            member = tarfile.TarInfo(f"tfrebuild-{VERSION}/{name}")
            member.size, member.mtime = len(content), 1_000_000_000  # a wheel cannot hold dates before 1980
            archive.addfile(member, io.BytesIO(content))
    return path
