import gc
import ipaddress
import json
import os
import signal
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Set before any client library loads, so that none looks for a metadata server or a hub.
os.environ.update(
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    HF_HUB_OFFLINE="1",
    HF_DATASETS_OFFLINE="1",
    TF_CPP_MIN_LOG_LEVEL="3",
    DASK_DISTRIBUTED__DASHBOARD__LINK="",
)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
CORPUS = Path(os.environ.get("TFREBUILD_CORPUS", ROOT.parent / "shared" / "corpus"))


def only_loopback(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo" and isinstance(arguments[0], str):
        host = arguments[0]
    else:
        return
    try:
        allowed = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        allowed = False
    if not allowed:
        raise OSError(f"tests may only reach loopback, not {host}")


sys.addaudithook(only_loopback)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for its background jobs


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk through the objects of TensorFlow and PyTorch


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def corpus():
    if not (CORPUS / "truth.json").exists():
        pytest.skip("the corpus of public datasets is absent; TFREBUILD_CORPUS names its folder")
    return CORPUS


@pytest.fixture(scope="session")
def raw():
    if not (folder := CORPUS.parent / "raw").is_dir():
        pytest.skip("the real raw files are absent; they are in `raw`, beside the folder that TFREBUILD_CORPUS names")
    return folder


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command in this process, and checks its exit status."""
    import apache_beam  # noqa: F401  (first, or the command would load it without its cloud parts for all later tests)

    from tfrebuild.cli import main

    def run(*arguments, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["tfrebuild", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        ran = Ran(stopped.value.code or 0, *capsys.readouterr())
        assert ran.status == status, ran.err
        return ran

    return run


@pytest.fixture
def tune(monkeypatch):
    """Cuts the work as only very large inputs would be."""
    from tfrebuild.pipelines import launch, scanning, tuning

    def apply(**changes):
        monkeypatch.setattr(launch, "choose_tuning", lambda *given: replace(tuning.choose_tuning(*given), **changes))
        for module in ("read", "context"):
            monkeypatch.setattr(f"tfrebuild.transforms.{module}.Tuning", lambda: tuning.Tuning(**changes))
        if "unit_bytes" in changes:
            monkeypatch.setattr(scanning, "unit_bytes", lambda *_: changes["unit_bytes"])

    return apply
