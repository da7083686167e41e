"""Runs each Numba kernel once, which compiles it or loads it from the disk cache."""

import numpy as np

from models.encoding.features import Feature
from models.scorers.program import predict
from models.trees import engine
from models.trees.bins import bin_features
from models.trees.tree import Limits, as_scorer, grow_tree, statistics


def compile_kernels() -> None:
    x, rows, weight = np.arange(4.0)[:, None], np.arange(4), np.ones(4)
    bins = bin_features(x, [Feature("x", "number")])
    tree = grow_tree(bins, rows, statistics(weight, True, x), 1, engine.SQUARED, Limits(1, 1))
    sums = engine.histograms(bins.codes, rows, np.ones((4, 4)))
    engine.best_stump(sums, bins.sizes, bins.categorical, 1, Limits(1, 1).as_array())
    means = engine.honest_means(tree.nodes, tree.leaves_of(bins, rows), rows, weight, x, 1)
    predict(as_scorer(bins, [tree], [means]), x)
