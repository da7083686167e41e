"""Simulated doses and combinations whose whole response is known.

Reported instances count from 0. Development uses those from 1000.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit, softmax

TEST_ROWS = 2_000
PARTS = ["email", "push", "sms", "banner", "call", "mailer"]


def frame(x: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame(x, schema=[f"x{j}" for j in range(x.shape[1])], orient="row")


@dataclass(frozen=True)
class DoseCase:
    x: np.ndarray
    arm: np.ndarray  # 0 is a separate control; a dose alone has only arm 1
    dose: np.ndarray
    y: np.ndarray
    test_x: np.ndarray
    mean: Callable[[np.ndarray, int, np.ndarray | float], np.ndarray]  # of x, an arm and a dose
    cost_per_dose: float = 0.0

    @property
    def arms(self) -> range:
        return range(1, self.arm.max() + 1)

    def table(self) -> pl.DataFrame:
        return frame(self.x).with_columns(arm=self.arm, dose=self.dose, y=self.y)

    def roles(self) -> dict:
        roles = {"dose": "dose", "outcomes": ["y"], "features": frame(self.x).columns}
        return roles | ({} if self.arm.min() else {"treatment": "arm", "control": 0})

    def effects(self, doses: np.ndarray) -> np.ndarray:
        """Test rows × arms × doses."""
        control = self.mean(self.test_x, self.arm.min(), 0.0)
        curves = [[self.mean(self.test_x, k, d) - control for d in doses] for k in self.arms]
        return np.moveaxis(np.array(curves), -1, 0)


def _baseline(x):
    return x[:, 0] + np.sin(2 * x[:, 1]) + 0.5 * x[:, 2] * x[:, 3]


def _parabola(x, arm, d):
    best = 0.2 + 0.6 * expit(2 * x[:, 0])
    return _baseline(x) + (5 + x[:, 1].clip(-2, 2)) * (2 * best * d - d**2)


def _saturating(x, arm, d):
    size = 2 + 1.5 * (x[:, 1] > 0) + 0.5 * x[:, 4]
    return _baseline(x) + size * (1 - np.exp(-d * np.exp(1.2 + 0.4 * x[:, 0])))


def _bump(x, arm, d):
    best = 0.25 + 0.5 * expit(1.5 * x[:, 0] - x[:, 2])
    return _baseline(x) + 2.5 * np.exp(-((d - best) ** 2) / 0.08)


def _purchase(x, arm, d):
    sensitivity = 3 * expit(2 * x[:, 1] - x[:, 0])
    return expit(-2 + 0.6 * x[:, 0] + 0.4 * x[:, 3] + sensitivity * np.tanh(2.5 * d))


def _two_offers(x, arm, d):
    effects = (0, 4 * d * (1.1 + 0.4 * x[:, 0] - d), (1 + x[:, 2]) * np.sin(2.5 * d) + 0.3)
    return _baseline(x) + effects[arm]


# Each is the mean outcome, the rows, and the cost of a unit of dose.
DOSE_FAMILIES = {
    "parabola": (_parabola, 5_000, 0.5),
    "saturating": (_saturating, 5_000, 2.0),
    "bump": (_bump, 5_000, 0.5),
    "purchase": (_purchase, 20_000, 0.25),
    "two_offers": (_two_offers, 8_000, 0.5),
}


def simulate_dose(family: str, instance: int, rows: int | None = None) -> DoseCase:
    mean, usual_rows, cost = DOSE_FAMILIES[family]
    rows, rng = (
        rows or usual_rows,
        np.random.default_rng([list(DOSE_FAMILIES).index(family), instance]),
    )
    x = rng.normal(size=(rows, 10))
    usual = 0.15 + 0.7 * expit(0.8 * x[:, 0] + 0.5 * x[:, 1] - 0.4 * x[:, 3])
    dose, arm = rng.beta(3 * usual, 3 * (1 - usual)), np.ones(rows, int)
    if family == "two_offers":
        arm = np.argmax(np.outer(x[:, 0], [0, 0.5, -0.3]) + rng.gumbel(size=(rows, 3)), axis=1)
        dose *= arm > 0
    means = np.choose(arm, [mean(x, k, dose) for k in range(arm.max() + 1)])
    y = 1.0 * (rng.random(rows) < means) if family == "purchase" else means + rng.normal(size=rows)
    return DoseCase(x, arm, dose, y, rng.normal(size=(TEST_ROWS, 10)), mean, cost)


def simulate_vcnet(instance: int) -> tuple[DoseCase, np.ndarray]:
    """The simulation of Nie, Ye, Liu and Nicolae (2021); and the test rows' own doses."""
    rng = np.random.default_rng([2021, instance])
    x = rng.random((700, 6))
    x1, _, x3, x4, x5, _ = x.T
    u = (10 * np.sin(x[:, :3].max(axis=1)) + x[:, 2:5].max(axis=1) ** 3) / (1 + (x1 + x5) ** 2)
    u += np.sin(x3 / 2) * (1 + np.exp(x4 - x3 / 2)) + x3**2 + 2 * np.sin(x4) + 2 * x5 - 6.5
    dose = expit(u + rng.normal(0, 0.5, 700))

    def mean(x, arm, d):
        lift = 4 * np.maximum(x[:, 0], x[:, 5]) ** 3 * np.sin(x[:, 3]) / (1 + 2 * x[:, 2] ** 2)
        return np.cos(2 * np.pi * (d - 0.5)) * (d**2 + lift)

    y = mean(x, 1, dose) + rng.normal(0, 0.5, 700)
    return DoseCase(x[:500], np.ones(500, int), dose[:500], y[:500], x[500:], mean), dose[500:]


@dataclass(frozen=True)
class CombinationCase:
    x: np.ndarray
    bits: np.ndarray
    y: np.ndarray
    test_x: np.ndarray
    test_effects: np.ndarray  # test rows × all 64 combinations

    def table(self) -> pl.DataFrame:
        flags = {part: self.bits >> j & 1 for j, part in enumerate(PARTS)}
        return frame(self.x).with_columns(y=self.y, **flags)

    def roles(self) -> dict:
        return {"treatment": PARTS, "outcomes": ["y"], "features": frame(self.x).columns}


def simulate_combinations(instance: int, rows: int = 10_000) -> CombinationCase:
    """Parts differ by user, some pairs help or hinder each other, and the sum saturates."""
    rng = np.random.default_rng([6, instance])
    flags = np.arange(64)[:, None] >> np.arange(6) & 1
    levels, slopes, drivers = rng.normal(0.6, 0.5, 6), rng.normal(0, 0.6, 6), rng.integers(0, 5, 6)
    pairs = np.triu(rng.normal(0, 0.8, (6, 6)) * (rng.random((6, 6)) < 0.4), 1)

    def effects(x):
        shaped = np.where(np.arange(6) % 2, x[:, drivers], 1.5 * np.sign(x[:, drivers]))
        total = (levels + slopes * shaped) @ flags.T + np.sum((flags @ pairs) * flags, axis=1)
        total += np.outer(0.7 * x[:, 1], flags[:, 0] * flags[:, 1])
        return 5 * np.tanh(total / 5)

    x, test_x = rng.normal(size=(rows, 10)), rng.normal(size=(TEST_ROWS, 10))
    liking = 0.4 * x[:, [0, 1, 2, 0, 3, 4]] @ flags.T
    liking[:, 1 + rng.permutation(63)[:16]] = -np.inf
    bits = np.sum(softmax(liking, axis=1).cumsum(axis=1) < rng.random((rows, 1)), axis=1)
    y = _baseline(x) + effects(x)[np.arange(rows), bits] + rng.normal(size=rows)
    return CombinationCase(x, bits, y, test_x, effects(test_x))
