"""The same seed gives the shards that the last release gave. `make stress` runs every config; here it is a spread."""

import json
from pathlib import Path

import pytest
from distributed import LocalCluster
from released_digests import configs, digest

RELEASED = json.loads((Path(__file__).parent.parent / "released_digests.json").read_text())
# The release wrote a derived list as a scalar column if every list was left with one item. It stays a list now.
CORRECTED = {
    "gdmix-grouped/pruned/parquet": "5bb45e5b8853a61966331158",
    "gdmix-sparse/pruned/parquet": "ba08b7a41d49201e82d3cad3",
    "ml4ir-classification/pruned/parquet": "acea73597ccb7a97f5bbdd8b",
    "ml4ir-ranking/pruned/parquet": "0b7f93ce0bf952aa6cdea8f8",
    "penguin/pruned/parquet": "7f0809b11c14047fcced315e",
}
# These leaked groups into a held-out split, or left a split without records.
CORRECTED |= {
    f"{job}/{output}": "DataError"
    for job in (
        *(f"{name}/grouped" for name in ("adult", "ml4ir-classification", "ml4ir-ranking", "penguin", "taxi-shards")),
        *(f"{name}/deduped folds" for name in ("bridge-tfds", "ranking-elwc-text")),
        *("detection/balanced", "detection/derived"),
    )
    for output in ("tfrecord", "parquet")
}


def differing(corpus, every, **options):
    chosen, expected = list(configs(corpus))[::every], RELEASED | CORRECTED
    return {name: found for name, config in chosen if (found := digest(config, **options)) != expected[name]}


@pytest.mark.parametrize("every", [7, pytest.param(1, marks=pytest.mark.stress)])
def test_locally(corpus, every):
    assert differing(corpus, every) == {}


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("every", [53, pytest.param(1, marks=pytest.mark.stress)])
def test_on_dask(corpus, every):
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        options = ["--runner=DaskRunner", f"--dask_client_address={cluster.scheduler_address}"]
        assert differing(corpus, every, beam_options=options) == {}
