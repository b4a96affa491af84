"""How to compile the extension, for the project's setup.py and for the one sent to Dataflow workers."""

import os
import shlex
import shutil
import sysconfig
from pathlib import Path
from typing import Any

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension, build_ext

NO_COMPILER = """
tfrebuild has a C++ core, and no C++ compiler was found (looked for `{compiler}`).
Install one and try again:
  Debian, Ubuntu:  sudo apt install g++ python3-dev
  Fedora:          sudo dnf install gcc-c++ python3-devel
  macOS:           xcode-select --install
"""


class BuildExtension(build_ext):
    def run(self) -> None:
        compiler = shlex.split(os.environ.get("CXX") or sysconfig.get_config_var("CXX") or "c++")[0]
        if not shutil.which(compiler):
            raise SystemExit(NO_COMPILER.format(compiler=compiler))
        with ParallelCompile():
            super().run()


def setup_arguments(folder: str) -> dict[str, Any]:
    """The arguments of `setup()` that compile the sources in `folder`."""
    extension = Pybind11Extension(
        "tfrebuild.native._native",
        sorted(map(str, Path(folder).glob("*.cc"))),
        depends=sorted(map(str, Path(folder).glob("*.h"))),
        cxx_std=17,
        # A fused multiply-add rounds differently, and a seed must give the same splits everywhere.
        extra_compile_args=["-O3", "-ffp-contract=off", "-Wall", "-Wextra"],
    )
    return {"ext_modules": [extension], "cmdclass": {"build_ext": BuildExtension}}
