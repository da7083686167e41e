"""Features cut once into a few ordered bins, one byte a cell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from models.arrays import Array, Floats, Ints, Mask, kernel
from models.encoding.features import Feature
from models.scorers.nodes import MISSING_CODE

MAX_BINS = 64
_SAMPLE_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class Bins:
    codes: Array  # features × rows; MISSING_CODE where a value is missing
    sizes: Ints  # the bins of each feature, not counting "missing"
    categorical: Mask
    # features × MAX_BINS: a number is in bin b or below if it is at most edges[b].
    edges: Floats


def _edges(values: Floats, most: int) -> Floats:
    """Cuts between distinct values, spaced by rank."""
    ordered = np.sort(values[~np.isnan(values)])
    distinct = np.unique(ordered)
    below = np.arange(len(distinct) - 1)
    if len(distinct) > most:
        quantiles = ordered[np.arange(1, most) * len(ordered) // most]
        # Cutting before the last value too keeps a heap of ties at the top in a bin of its own.
        below = np.unique(np.minimum(np.searchsorted(distinct, quantiles), len(distinct) - 2))
    low, high = distinct[below], distinct[below + 1]
    middle = low / 2 + high / 2
    return np.where(middle < high, middle, low)


@kernel
def _assign(x: Floats, edges: Floats, categorical: Mask, codes: Array) -> None:
    for first in range(0, len(x), 512):
        for j in range(x.shape[1]):
            for row in range(first, min(first + 512, len(x))):
                value = x[row, j]
                if np.isnan(value):
                    codes[j, row] = MISSING_CODE
                elif categorical[j]:
                    codes[j, row] = int(value)
                else:
                    code, step = 0, MAX_BINS // 2
                    while step:
                        code += step * (value > edges[j, code + step - 1])
                        step //= 2
                    codes[j, row] = code


def bin_features(x: Floats, features: Sequence[Feature], most: int = MAX_BINS) -> Bins:
    sample = x[np.sort(np.random.default_rng(0).permutation(len(x))[:_SAMPLE_ROWS])]
    categorical = np.array([feature.type == "category" for feature in features])
    sizes = np.array([len(feature.categories) for feature in features])
    edges = np.full((len(features), MAX_BINS), np.inf)
    for j in np.flatnonzero(~categorical):
        cuts = _edges(sample[:, j], most)
        edges[j, : len(cuts)], sizes[j] = cuts, len(cuts) + 1
    codes = np.empty(x.shape[::-1], np.uint8)
    _assign(np.ascontiguousarray(x), edges, categorical, codes)
    return Bins(codes, sizes, categorical, edges)
