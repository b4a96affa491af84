"""Compiles the C++ core. `tfrebuild/pipelines` and `tfrebuild/transforms` are links, which a build follows."""

import runpy

from setuptools import find_packages, setup

setup(
    version=runpy.run_path("tfrebuild/core/__init__.py")["VERSION"],
    packages=find_packages(include=["tfrebuild", "tfrebuild.*"]),
    package_data={"": ["py.typed", "*.pyi", "*.cc", "*.h", "*.jinja", "*.css"]},
    **runpy.run_path("tfrebuild/native/extension.py")["setup_arguments"]("tfrebuild/native"),
)
