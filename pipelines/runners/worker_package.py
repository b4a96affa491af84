"""The running tfrebuild as a package for Beam's container: a wheel if one fits it, and otherwise its source.

Beam's boot program installs it with `pip install --no-build-isolation`, in an image that has setuptools and a compiler.
"""

import base64
import hashlib
import importlib.metadata
import importlib.util
import io
import os
import re
import sys
import tarfile
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from apache_beam.options.pipeline_options import SetupOptions

from tfrebuild import core
from tfrebuild.core import VERSION
from tfrebuild.core.errors import ConfigError, listed
from tfrebuild.native import _native
from tfrebuild.pipelines.runtime import Runtime

_SOURCES = (".py", ".pyi", ".cc", ".h", ".jinja", ".css")
# These decide the bytes of the output, or what the job's pickle means.
_PINNED = ("cloudpickle", "jinja2", "numpy", "pillow", "pyarrow", "pydantic", "zlib-ng")
_NOT_FOR_STEPS = ("tensorflow", "torch", "gcp", "aws", "dask", "dev")  # of our extras
_WORKERS_GLIBC = 31  # 2.31 is Debian 11's, the oldest that Beam's recent images were built on
_ARM_MACHINES = ("t2a-", "c4a-", "n4a-")
_PYTHON = f"cp{sys.version_info.major}{sys.version_info.minor}"

_PYPROJECT = """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
"""
_SETUP = """\
import os
import runpy
import sys

from setuptools import find_packages, setup

sys.path.insert(0, os.path.abspath("build_requirements"))
setup(
    name="tfrebuild",
    version={version!r},
    install_requires={requirements!r},
    packages=find_packages(include=["tfrebuild", "tfrebuild.*"]),
    package_data={{"": {patterns!r}}},
    **runpy.run_path("tfrebuild/native/extension.py")["setup_arguments"]("tfrebuild/native"),
)
"""


def pins(extras: str = "gcp,aws") -> list[str]:
    """What workers must have in this machine's versions."""
    found = [f"apache-beam[{extras}]=={importlib.metadata.version('apache-beam')}"]
    for name in (*_PINNED, *_optional_packages()):
        with suppress(importlib.metadata.PackageNotFoundError):
            found.append(f"{name}=={importlib.metadata.version(name)}")
    return found


def _optional_packages() -> list[str]:
    """Of all other extras. It may be the data that calls for one, and not a step, so none is left out."""
    lines = importlib.metadata.requires("tfrebuild") or ()
    found = (re.match(r"([\w.-]+).*extra == ['\"]([\w-]+)", line) for line in lines)
    return sorted({each[1] for each in found if each and each[2] not in _NOT_FOR_STEPS})


def is_our_wheel(path: str) -> bool:
    return re.fullmatch(r"tfrebuild-.*\.whl", os.path.basename(path)) is not None


def send_package(options: Any, runtime: Runtime, folder: str) -> None:
    """Builds it in `folder`, and adds it to Beam's options."""
    packages = runtime.given.get("extra_packages") or []
    wheel = next(filter(is_our_wheel, packages), None)
    pinned = pins("gcp,aws" if "s3" in runtime.schemes else "gcp")
    ours = build_package(folder, pinned, runtime.given.get("machine_type") or "", wheel)
    options.view_as(SetupOptions).extra_packages = [*(path for path in packages if not is_our_wheel(path)), ours]


def build_package(folder: str, pinned: list[str], machine_type: str, wheel: str | None) -> str:
    """`wheel` is one that the user named. Otherwise the installed one serves, if it fits."""
    sources = _files_in(Path(core.__file__).parent.parent)
    requirements = [line for line in importlib.metadata.requires("tfrebuild") or () if "extra ==" not in line]
    requirements += pinned
    processor = "aarch64" if machine_type.startswith(_ARM_MACHINES) else "x86_64"
    if wheel:
        tag, binaries = _from_wheel(wheel, processor, sources)
        return _wheel(folder, tag, sources | binaries, requirements)
    installed = importlib.metadata.distribution("tfrebuild")
    paths = {str(file): Path(str(file.locate())) for file in installed.files or () if _is_binary(str(file))}
    is_running = Path(_native.__file__).resolve() in (path.resolve() for path in paths.values())
    if is_running and (fitting := _fitting_tag(installed.read_text("WHEEL") or "", processor)):
        return _wheel(
            folder, fitting, sources | {name: path.read_bytes() for name, path in paths.items()}, requirements
        )
    return _sdist(folder, sources, requirements)


def _files_in(package: Path) -> dict[str, bytes]:
    paths = (Path(folder, name) for folder, _, names in os.walk(package, followlinks=True) for name in names)
    return {
        str(path.relative_to(package.parent)): path.read_bytes() for path in sorted(paths) if path.suffix in _SOURCES
    }


def _is_binary(name: str) -> bool:
    return name.endswith(".so") or name.startswith("tfrebuild.libs/")


def _fitting_tag(description: str, processor: str) -> str | None:
    """Workers run the launcher's version of Python."""
    tags = re.finditer(rf"^Tag: ({_PYTHON}-{_PYTHON}-manylinux_2_([0-9]+)_{processor})$", description, re.MULTILINE)
    return next((tag[1] for tag in tags if int(tag[2]) <= _WORKERS_GLIBC), None)


def _from_wheel(path: str, processor: str, sources: dict[str, bytes]) -> tuple[str, dict[str, bytes]]:
    try:
        with zipfile.ZipFile(path) as archive:
            files = {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
    except (OSError, zipfile.BadZipFile) as error:
        raise ConfigError(f"--extra_package: {path} does not open ({error}).\nName a wheel on this machine.") from None
    tag = _fitting_tag(files.get(f"tfrebuild-{VERSION}.dist-info/WHEEL", b"").decode(), processor)
    if tag is None:
        raise ConfigError(
            f"{path} does not fit the workers, which need tfrebuild {VERSION} for {_PYTHON} and manylinux_2_"
            f"{_WORKERS_GLIBC}_{processor} or older.\nName such a wheel, or none, and they compile the source."
        )
    if other := [name for name in sources if name.endswith((".cc", ".h")) and files.get(name) != sources[name]]:
        raise ConfigError(
            f"{path} was built from other sources than this tfrebuild: {listed(other, 3)}.\nBuild it again."
        )
    return tag, {name: content for name, content in files.items() if _is_binary(name)}


def _wheel(folder: str, tag: str, files: dict[str, bytes], requirements: list[str]) -> str:
    """Packed anew, because its requirements are now exact."""

    def text(lines: Iterable[str]) -> bytes:
        return "".join(f"{line}\n" for line in lines).encode()

    def digest(content: bytes) -> str:
        return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")

    info = f"tfrebuild-{VERSION}.dist-info"
    path = f"{folder}/tfrebuild-{VERSION}-{tag}.whl"
    metadata = ["Metadata-Version: 2.1", "Name: tfrebuild", f"Version: {VERSION}"]
    files = files | {
        f"{info}/METADATA": text([*metadata, *(f"Requires-Dist: {line}" for line in requirements)]),
        f"{info}/WHEEL": text(["Wheel-Version: 1.0", "Generator: tfrebuild", "Root-Is-Purelib: false", f"Tag: {tag}"]),
    }
    record = [f"{name},sha256={digest(content)},{len(content)}" for name, content in files.items()]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (files | {f"{info}/RECORD": text([*record, f"{info}/RECORD,,"])}).items():
            archive.writestr(name, content)
    return path


def _sdist(folder: str, sources: dict[str, bytes], requirements: list[str]) -> str:
    """It brings pybind11 along, which the image lacks and pip would not fetch."""
    found = importlib.util.find_spec("pybind11")
    if found is None or found.origin is None:
        raise ConfigError("the workers need pybind11 to compile tfrebuild.\nInstall tfrebuild with its `gcp` extra.")
    setup = _SETUP.format(version=VERSION, requirements=requirements, patterns=[f"*{suffix}" for suffix in _SOURCES])
    files = {"pyproject.toml": _PYPROJECT.encode(), "setup.py": setup.encode(), **sources}
    files |= {f"build_requirements/{name}": content for name, content in _files_in(Path(found.origin).parent).items()}
    path = f"{folder}/tfrebuild-{VERSION}.tar.gz"
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"tfrebuild-{VERSION}/{name}")
            member.size, member.mtime = len(content), 1_000_000_000  # a wheel cannot hold dates before 1980
            archive.addfile(member, io.BytesIO(content))
    return path
