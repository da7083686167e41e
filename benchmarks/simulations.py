"""Twelve simulated campaigns with known effects.

A seed draws the coefficients, the thresholds and which features matter, as well as the rows, so
two seeds are two different problems of one kind. Seeds from 1000 up are for development; the
published figures use seeds from 0.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit, softmax

from benchmarks.cases import Case

TEST_ROWS = 10_000


@dataclass(frozen=True)
class World:
    x: np.ndarray
    means: np.ndarray  # rows x arms, the control first
    shares: np.ndarray  # one per arm when randomised, else rows x arms
    draw: Callable[[np.ndarray], np.ndarray]  # outcomes, given their means


def customers(rng, rows, columns):
    """Correlated features as a shop records them: bell-shaped, skewed, counts and flags."""
    latent = 0.9 * rng.normal(size=(rows, columns)) + 0.44 * rng.normal(size=(rows, 1))
    x = latent.copy()
    x[:, 1::4] = np.exp(0.8 * latent[:, 1::4])
    x[:, 2::4] = np.clip(np.round(2 * latent[:, 2::4] + 3), 0, None)
    x[:, 3::4] = latent[:, 3::4] > 0.3
    return x


def drivers(rng, x):
    """The standardised features in a random order; each world uses the first few."""
    return np.clip((x - x.mean(0)) / x.std(0), -4, 4)[:, rng.permutation(x.shape[1])].T


def index(rng, z):
    weights = rng.normal(size=len(z))
    return weights @ z / np.linalg.norm(weights)


def normal(rng, sd):
    return lambda mean: mean + sd * rng.normal(size=len(mean))


def bernoulli(rng):
    return lambda mean: (rng.random(len(mean)) < mean).astype(float)


def two_arms(x, control, treated, share, draw):
    return World(x, np.column_stack([control, treated]), np.stack([1 - share, share], -1), draw)


def ad_test(rng, rows):
    x = customers(rng, rows, 20)
    z = drivers(rng, x)
    base = -2.4 + 0.6 * index(rng, z[:6]) + 0.3 * np.tanh(z[0] * z[1])
    lift = 0.3 + 0.35 * index(rng, z[4:7]) + 0.4 * (z[7] > rng.uniform(-0.5, 0.5))
    return two_arms(x, expit(base), expit(base + lift), 0.5, bernoulli(rng))


def rare_conversions(rng, rows):
    x = customers(rng, rows, 16)
    z = drivers(rng, x)
    base = -5.0 + 0.7 * index(rng, z[:5]) + 0.5 * (z[5] > 0)
    lift = 0.3 + 0.5 * np.tanh(index(rng, z[3:6]))
    return two_arms(x, expit(base), expit(base + lift), 0.5, bernoulli(rng))


def skewed_spend(rng, rows):
    x = customers(rng, rows, 12)
    z = drivers(rng, x)
    buys = -2.0 + 0.6 * index(rng, z[:4])
    basket = np.exp(3.5 + 0.3 * index(rng, z[2:6]))
    lift = 0.3 + 0.5 * np.tanh(index(rng, z[5:8]))

    def draw(mean):
        size = basket * rng.lognormal(-0.5, 1.0, len(mean))
        return (rng.random(len(mean)) < mean / basket) * size

    return two_arms(x, expit(buys) * basket, expit(buys + lift) * basket, 0.5, draw)


def confounded(rng, rows):
    x = customers(rng, rows, 15)
    z = drivers(rng, x)
    loyalty = index(rng, z[:4])
    control = 2 * loyalty + np.sin(1.5 * z[0]) + np.maximum(z[4], 0) * z[1]
    effect = 1 + np.maximum(z[2], 0) - 0.8 * np.tanh(z[5])
    share = np.clip(expit(1.2 * loyalty + 0.5 * (z[4] > 0) - 0.5), 0.03, 0.97)
    return two_arms(x, control, control + effect, share, normal(rng, 1.5))


def small_holdout(rng, rows):
    x = customers(rng, rows, 12)
    z = drivers(rng, x)
    control = index(rng, z[:5]) + 0.5 * np.abs(z[0]) + 0.5 * z[1] * (z[2] > 0)
    effect = 0.4 + 0.6 * np.tanh(index(rng, z[3:6]))
    return two_arms(x, control, control + effect, 0.95, normal(rng, 2.0))


def constant_effect(rng, rows):
    x = customers(rng, rows, 20)
    z = drivers(rng, x)
    control = index(rng, z[:6]) + np.cos(z[0] + z[1]) + (z[2] > 0.5)
    share = expit(0.6 * index(rng, z[:3]))
    return two_arms(x, control, control + 0.5, share, normal(rng, 1.0))


def noise_features(rng, rows):
    x = customers(rng, rows, 150)
    z = drivers(rng, x)
    control = index(rng, z[:5]) + 0.4 * z[5] ** 2
    effect = 0.3 + 0.5 * z[0] + 0.8 * (z[6] > rng.uniform(-0.5, 0.5))
    return two_arms(x, control, control + effect, 0.5, normal(rng, 1.5))


def many_arms(rng, rows):
    x = customers(rng, rows, 12)
    z = drivers(rng, x)
    control = index(rng, z[:5]) + 0.5 * np.sin(2 * z[0])
    appetite = np.tanh(index(rng, z[4:7]))
    effects = [
        rng.uniform(0, 0.5) + rng.uniform(0.2, 0.8) * appetite + 0.5 * (z[rng.integers(12)] > 0)
        for _ in range(5)
    ]
    means = control[:, None] + np.column_stack([np.zeros(rows), *effects])
    return World(x, means, softmax(rng.normal(0, 0.3, 6)), normal(rng, 1.5))


def small_trial(rng, rows):
    x = customers(rng, rows, 8)
    z = drivers(rng, x)
    control = 1.5 * index(rng, z[:4]) + 0.5 * z[0] * z[1]
    effect = 0.5 + np.log1p(np.exp(1.5 * index(rng, z[2:5])))
    return two_arms(x, control, control + effect, 0.5, normal(rng, 1.0))


def segments(rng, rows):
    x = customers(rng, rows, 16)
    z = drivers(rng, x)
    a, b, c, d = (z[j] > np.quantile(z[j], rng.uniform(0.3, 0.55)) for j in range(4))
    control = 1.0 * (a & c) - 1.0 * (b & ~d) + 0.5 * z[4]
    effect = np.where(a, np.where(b, 1.5, 0.2), np.where(c & d, -1.0, 0.4))
    return two_arms(x, control, control + effect, 0.5, normal(rng, 2.0))


def smooth_interactions(rng, rows):
    x = rng.uniform(size=(rows, 10))
    u = x[:, rng.permutation(10)].T
    control = 2 * np.sin(np.pi * u[0] * u[1]) + 4 * (u[2] - 0.5) ** 2 + 2 * u[3] + u[4]
    effect = 2 * expit(8 * (u[0] - 0.4)) * expit(8 * (u[5] - 0.5)) + np.sin(3 * (u[2] + u[6])) / 2
    share = np.clip(np.sin(np.pi * u[0] * u[1]), 0.15, 0.85)
    return two_arms(x, control, control + effect, share, normal(rng, 1.0))


def dense_weak(rng, rows):
    x = customers(rng, rows, 40)
    z = drivers(rng, x)
    control = 1.5 * index(rng, z) + np.maximum(index(rng, z), 0)
    effect = 0.2 + 0.5 * index(rng, z) + 0.3 * np.abs(index(rng, z[:10]))
    return two_arms(x, control, control + effect, 0.3, normal(rng, 1.5))


SIMULATIONS = {
    "small_trial": (small_trial, 1_000),
    "constant_effect": (constant_effect, 5_000),
    "smooth_interactions": (smooth_interactions, 5_000),
    "noise_features": (noise_features, 8_000),
    "confounded": (confounded, 10_000),
    "dense_weak": (dense_weak, 10_000),
    "segments": (segments, 20_000),
    "many_arms": (many_arms, 24_000),
    "small_holdout": (small_holdout, 30_000),
    "skewed_spend": (skewed_spend, 40_000),
    "ad_test": (ad_test, 50_000),
    "rare_conversions": (rare_conversions, 200_000),
}


def simulate(family: str, seed: int, rows: int | None = None) -> Case:
    make, usual_rows = SIMULATIONS[family]
    rows = rows or usual_rows
    rng = np.random.default_rng([seed, list(SIMULATIONS).index(family)])
    world = make(rng, rows + TEST_ROWS)
    edges = np.cumsum(np.broadcast_to(world.shares, world.means.shape), axis=1)[:, :-1]
    arm = (rng.random((len(edges), 1)) > edges).sum(axis=1)
    outcome = world.draw(world.means[np.arange(len(arm)), arm])
    features = pl.DataFrame({f"x{j}": column for j, column in enumerate(world.x.T)})
    return Case(
        family,
        seed,
        features[:rows],
        arm[:rows],
        outcome[:rows],
        world.shares.ndim == 1,
        features[rows:],
        world.means[rows:, 1:] - world.means[rows:, :1],
    )
