from contextlib import nullcontext

import numpy as np
import polars as pl
import pytest

from tests.server import Server, on_cluster

SEGMENTS = {"loyal": (0.9, 0.9, 0.9), "persuadable": (0.2, 0.4, 0.5), "sleeping": (0.3, 0.2, 0.3)}
ARMS = ("holdout", "ad", "coupon")


def shop_table(per_cell=1_000):
    """Every segment and arm buys at exactly its stated rate, whatever the other features are."""
    rng = np.random.default_rng(0)
    cells = [
        pl.DataFrame(
            {
                "segment": segment,
                "group": arm,
                "purchase": 1 * (np.arange(per_cell) % 10 < round(10 * rate)),
                "age": 20 + np.arange(per_cell) // 10 % 50,
            }
        )
        for segment, rates in SEGMENTS.items()
        for arm, rate in zip(ARMS, rates, strict=True)
    ]
    table = pl.concat(cells).sample(fraction=1, shuffle=True, seed=0)
    return table.with_columns(spend=pl.col("purchase") * rng.gamma(4, 10, table.height))


def shop_spec(dataset, model, **changes):
    return {
        "model": model,
        "dataset": dataset,
        "treatment": "group",
        "control": "holdout",
        "outcomes": ["purchase"],
        "features": ["segment", "age"],
        "randomized": True,
        "learners": ["constant"],
    } | changes


@pytest.fixture(scope="session", autouse=True)
def cluster(request):
    with on_cluster() if request.config.getoption("--cluster") else nullcontext():
        yield


@pytest.fixture
def postgres():
    return Server.postgres or pytest.skip("needs --cluster")


@pytest.fixture
def dask():
    return Server.dask or pytest.skip("needs --cluster")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), max_upload="8MiB") as running:
        yield running


@pytest.fixture(scope="session")
def dataset(server):
    return server.upload(shop_table())


@pytest.fixture(scope="session")
def shop(server, dataset):
    """The name of a model from a default job, with three arms and two outcomes."""
    server.run("/jobs", **shop_spec(dataset, "shop", learners=None, outcomes=["purchase", "spend"]))
    return "shop"
