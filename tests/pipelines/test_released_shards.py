"""The same seed gives the shards that the last release gave. `make stress` runs every config; here it is a spread."""

import json
from pathlib import Path

import pytest
from distributed import LocalCluster
from released_digests import configs, digest

RELEASED = json.loads((Path(__file__).parent.parent / "released_digests.json").read_text())


def differing(corpus, every, **options):
    chosen = list(configs(corpus))[::every]
    return {name: found for name, config in chosen if (found := digest(config, **options)) != RELEASED[name]}


@pytest.mark.parametrize("every", [7, pytest.param(1, marks=pytest.mark.stress)])
def test_locally(corpus, every):
    assert differing(corpus, every) == {}


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("every", [53, pytest.param(1, marks=pytest.mark.stress)])
def test_on_dask(corpus, every):
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        options = ["--runner=DaskRunner", f"--dask_client_address={cluster.scheduler_address}"]
        assert differing(corpus, every, beam_options=options) == {}
