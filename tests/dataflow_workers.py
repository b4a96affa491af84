"""The workers of the fake Dataflow. They install what a job staged, and run its graph with every bundle repeated."""

import json
import os
import re
import site
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

from emulators import FakeDataflow

from tfrebuild.core import VERSION
from tfrebuild.native import _native

PYTHON = f"cp{sys.version_info.major}{sys.version_info.minor}"

# It loads Beam once, and gives each job a new process. Of the libraries around it, only the required ones import.
WORKER = """
import importlib.machinery, importlib.metadata, importlib.util, json, os, sys, traceback
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

required, pending = set(), [Requirement("tfrebuild")]
while pending:
    wanted = pending.pop()
    for extra in ("", *wanted.extras):
        if (name := canonicalize_name(wanted.name), extra) not in required:
            required.add((name, extra))
            found = next(iter(importlib.metadata.distributions(name=name)), None)
            inner = map(Requirement, (found and found.requires) or ())
            pending += [each for each in inner if not each.marker or each.marker.evaluate({"extra": extra})]
owners = importlib.metadata.packages_distributions()
hidden = {module for module in owners if not any((canonicalize_name(each), "") in required for each in owners[module])}

class Finder(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, name, *others):
        return None if name in hidden else super().find_spec(name, *others)

sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = Finder

import tfrebuild.native._native
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms import environments

assert tfrebuild.native._native.__file__.startswith(sys.prefix) and not importlib.util.find_spec("pytest")

def run():
    pipeline = beam_runner_api_pb2.Pipeline.FromString(open("pipeline.pb", "rb").read())
    for environment in pipeline.components.environments.values():
        environment.CopyFrom(environments.EmbeddedPythonEnvironment.default().to_runner_api(None))
    result = FnApiRunner(bundle_repeat=1).run_via_runner_api(pipeline, PipelineOptions([]))
    counters = [c for c in result.metrics().query()["counters"] if c.key.metric.name == "records_read"]
    return {"records_read": sum(c.result for c in counters)}

for line in sys.stdin:
    if os.fork() == 0:
        os.environ["STORAGE_EMULATOR_HOST"] = line.strip()
        try:
            said = {"counters": run()}
        except Exception:
            said = {"error": traceback.format_exc()[-3000:]}
        print(json.dumps(said), flush=True)
        os._exit(0)
    if os.wait()[1]:
        print(json.dumps({"error": "the worker died"}), flush=True)
"""


@dataclass
class Workers:
    """They live in UTC, and see nothing of the launcher's current folder, so `folder` must be outside it."""

    store: object
    folder: Path
    pip_options: tuple = ()
    package: str = ""
    process: object = None
    jobs: int = 0

    @classmethod
    def borrowing(cls, folder):
        """They borrow the libraries that are installed here, but not the hook that finds this checkout."""
        (bare_environment(folder) / "libraries.pth").write_text(site.getsitepackages()[0])
        return cls(None, folder, ("--no-index", "--no-deps", "--ignore-installed", "--no-compile"))

    def __post_init__(self):
        self.python = self.folder / "bin/python"
        self.fake = FakeDataflow(self.work)
        self.environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"TZ": "UTC0"}

    def __enter__(self):
        self.fake.__enter__()
        return self

    def __exit__(self, *_):
        self.fake.__exit__()
        if self.process:
            self.process.communicate()

    @property
    def options(self):
        return [
            *("--runner=DataflowRunner", "--project=example", "--region=us-central1", "--no_auth"),
            f"--temp_location={self.store.url}/tmp",
            f"--dataflow_endpoint=http://localhost:{self.fake.port}",
        ]

    def run(self, *command):
        return subprocess.run(
            [self.python, *command], cwd=self.folder, env=self.environment, capture_output=True, text=True
        )

    def download(self, url, name):
        key = re.sub("^(gs://|storage.googleapis.com/)bucket/", "", url)
        (self.folder / name).write_bytes(self.store.client.bucket("bucket").blob(key).download_as_bytes())

    def install(self, job):
        """As sdks/python/container/piputil.go does: twice, and unless an experiment says otherwise, not isolated."""
        for package in job["environment"]["workerPools"][0]["packages"]:
            self.download(package["location"], package["name"])
        isolated = "pip_use_build_isolation" in job["environment"].get("experiments", ())
        pip = ["-m", "pip", "install", "--no-cache-dir", "--disable-pip-version-check", *self.pip_options]
        (self.package,) = (self.folder / "extra_packages.txt").read_text().split()
        for first in (["--upgrade", "--force-reinstall", "--no-deps"], []):
            ran = self.run(*pip, *first, *["--no-build-isolation"] * (not isolated), self.folder / self.package)
            assert ran.returncode == 0, ran.stdout[-2000:] + ran.stderr[-2000:]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([self.python, "-c", WORKER], cwd=self.folder, env=self.environment, **pipes)

    def work(self, job):
        self.download(job["environment"]["sdkPipelineOptions"]["options"]["pipelineUrl"], "pipeline.pb")
        if not self.package:
            self.install(job)
        self.jobs += 1
        launcher = os.getcwd()
        os.rename(launcher, f"{launcher}.away")
        try:
            print(os.environ["STORAGE_EMULATOR_HOST"], file=self.process.stdin, flush=True)
            said = json.loads(self.process.stdout.readline() or '{"error": "the worker did not start"}')
        finally:
            os.rename(f"{launcher}.away", launcher)
        self.fake.counters = said.get("counters", {})
        return said.get("error")


def bare_environment(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return next(folder.glob("lib/*/site-packages"))


def retagged_wheel(platform="manylinux_2_17_x86_64", change=lambda source: source):
    """Of the extension that is built here."""
    path = Path(f"tfrebuild-{VERSION}-{PYTHON}-{PYTHON}-{platform}.whl")
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"tfrebuild-{VERSION}.dist-info/WHEEL", f"Tag: {PYTHON}-{PYTHON}-{platform}\n")
        for file in filter(Path.is_file, Path(_native.__file__).parent.iterdir()):
            wheel.writestr(f"tfrebuild/native/{file.name}", change(file.read_bytes()))
    return f"--extra_package={path}"
