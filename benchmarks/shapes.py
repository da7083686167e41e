"""A campaign of any size and width, with numbers, categories and gaps, for timing alone."""

import io

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.simulations import customers


def campaign(rows: int, features: int, seed: int = 0) -> tuple[pl.DataFrame, dict]:
    """The table, and a job's roles. It also has the columns `dose`, `email` and `push`."""
    rng = np.random.default_rng([seed, rows, features])
    x = customers(rng, rows, features)
    treated, email, push = rng.random((3, rows)) < 0.5
    dose, region = rng.random(rows), rng.integers(0, 12, rows)
    lift = 0.5 * (x[:, 0] > 0.2) + 0.3 * np.tanh(x[:, 4]) * x[:, 3] + 0.2 * (region < 3)
    base = (
        0.5 * np.sin(x[:, 0])
        + 0.3 * np.log(x[:, 1])
        - 0.1 * x[:, 2]
        + 0.2 * x[:, 4] * x[:, 7]
        - 1.5
    )
    y = rng.random(rows) < expit(base + lift * (treated + np.sin(3 * dose) + email * push))
    x[rng.random(rows) < 0.05, 5] = np.nan
    table = pl.DataFrame(
        x, schema=[f"x{j}" for j in range(features)], orient="row", nan_to_null=True
    )
    table = table.with_columns(x6=pl.Series([f"region {r}" for r in range(12)]).gather(region))
    roles = {"treatment": "arm", "outcomes": ["y"], "features": table.columns, "randomized": True}
    others = {"arm": 1 * treated, "y": 1 * y, "dose": dose, "email": email, "push": push}
    return table.with_columns(**others, user_id=np.arange(rows)), roles


def as_parquet(table: pl.DataFrame) -> bytes:
    table.write_parquet(body := io.BytesIO(), compression="lz4")
    return body.getvalue()
