"""A benchmark case: a campaign to learn from, and fresh users whose true effects are known."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl


@dataclass(frozen=True)
class Case:
    family: str
    instance: int
    features: pl.DataFrame
    arm: np.ndarray  # 0 is the control
    outcome: np.ndarray
    randomized: bool
    test_features: pl.DataFrame
    test_effects: np.ndarray  # rows x treated arms

    def roles(self) -> dict:
        columns = {"treatment": "arm", "outcomes": ["y"], "features": self.features.columns}
        return columns | {"control": 0, "randomized": self.randomized}

    def table(self) -> pl.DataFrame:
        return self.features.with_columns(arm=self.arm, y=self.outcome)


def ihdp(data: Path, instances: int) -> Iterator[Case]:
    everything = pl.read_parquet(data / "ihdp" / "ihdp.parquet")
    names = [f"x{j}" for j in range(1, 26)]
    for instance in range(1, instances + 1):
        rows = everything.filter(pl.col("realisation") == instance)
        train, test = (rows.filter(pl.col("split") == part) for part in ("train", "test"))
        yield Case(
            "ihdp",
            instance,
            train.select(names),
            train["t"].to_numpy().astype(int),
            train["y"].to_numpy(),
            False,
            test.select(names),
            (test["mu1"] - test["mu0"]).to_numpy()[:, None],
        )


def acic(data: Path, instances: int) -> Iterator[Case]:
    features = pl.read_csv(data / "acic2016" / "x.csv", infer_schema_length=None)
    test = np.arange(features.height) % 5 == 0
    for instance in range(1, instances + 1):
        truth = pl.read_csv(data / "acic2016" / f"zymu_{instance}.csv", infer_schema_length=None)
        arm = truth["z"].to_numpy()
        outcome = np.where(arm == 1, truth["y1"].to_numpy(), truth["y0"].to_numpy())
        yield Case(
            "acic",
            instance,
            features.filter(~test),
            arm[~test],
            outcome[~test],
            False,
            features.filter(test),
            (truth["mu1"] - truth["mu0"]).to_numpy()[test, None],
        )
