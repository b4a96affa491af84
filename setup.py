"""Maps the layer folders into the one `tfrebuild` package, and compiles the C++ core."""

import runpy

from setuptools import find_packages, setup

LAYERS = ["pipelines", "transforms", "core", "native"]

setup(
    version=runpy.run_path("core/__init__.py")["VERSION"],
    package_dir={"tfrebuild": "tfrebuild"} | {f"tfrebuild.{layer}": layer for layer in LAYERS},
    packages=[
        "tfrebuild",
        *(f"tfrebuild.{name}" for name in find_packages("tfrebuild")),
        *(f"tfrebuild.{name}" for name in find_packages(include=[f"{layer}*" for layer in LAYERS])),
    ],
    package_data={"": ["py.typed", "*.pyi", "*.cc", "*.h", "*.jinja", "*.css"]},
    **runpy.run_path("native/extension.py")["setup_arguments"]("native"),
)
