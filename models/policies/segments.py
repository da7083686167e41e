"""Distill-HTE: a small tree that explains a model's effects, with real effects in its leaves."""

from dataclasses import replace
from typing import Any

import numpy as np

from models.arrays import Ints
from models.card import ModelCard
from models.evaluation.held_out import HeldOut
from models.trees import engine
from models.trees.branches import Node, from_engine, leaves, rows_in
from models.trees.tree import Limits, grow_tree, statistics
from models.trees.wording import conditions_of, in_words

# Of each arm in a leaf, among the rows that grow the tree; a third as many will report.
_MIN_PER_ARM = 60
_MIN_SHARE = 0.02
# A split must explain this share of the predictions' variance.
_MIN_GAIN = 0.01
# How far a node's odds of treatment may stray from the overall odds.
_MAX_IMBALANCE = 10.0


def segments(
    table: HeldOut, card: ModelCard, models: dict[str, str], max_depth: int
) -> dict[str, list[dict[str, Any]]]:
    """`models` names, for each outcome that the trees are to follow, whose predictions they are."""
    return {
        arm: _describe(table, card, k, _grow(table, k, models, max_depth))
        for k, arm in enumerate(card.arms[1:], start=1)
    }


def _grow(table: HeldOut, k: int, models: dict[str, str], max_depth: int) -> Node:
    rows = np.flatnonzero(~table.report & np.isin(table.arm, (0, k)))
    weight, treated = table.sample.weight[rows], table.arm[rows] == k
    # In units of each outcome's noise, so that none leads by its scale, nor one that is all noise.
    targets = np.column_stack(
        [
            (held := table.outcomes[name]).effects[model][rows, k - 1]
            / (held.values[rows].std() or 1.0)
            for name, model in models.items()
        ]
    )
    size, targets = weight @ targets**2, targets - weight @ targets / weight.sum()
    least_gain = _MIN_GAIN * np.sum(weight @ targets**2) + 1e-12 * np.sum(size)
    limits = Limits(max_depth, int(_MIN_SHARE * len(rows)), _MIN_PER_ARM, min_gain=least_gain)
    stats = statistics(weight, treated, targets)
    tree = grow_tree(table.bins, rows, stats, len(models), engine.SQUARED, limits)
    return _balanced(from_engine(tree, [0] * len(tree.nodes)), table, rows, _log_odds(table, rows))


def _log_odds(table: HeldOut, rows: Ints) -> float:
    control, treated = np.bincount(table.arm[rows] > 0, table.sample.weight[rows], 2)
    return float(np.log(treated / control))


def _balanced(node: Node, table: HeldOut, rows: Ints, overall: float) -> Node:
    """Prune splits that leave a side with arms too unlike in size to compare."""
    if isinstance(node, int):
        return node
    left = node.part(table.bins, rows)
    sides = rows[left], rows[~left]
    if any(abs(_log_odds(table, side) - overall) > np.log(_MAX_IMBALANCE) for side in sides):
        return 0
    return replace(
        node,
        left=_balanced(node.left, table, sides[0], overall),
        right=_balanced(node.right, table, sides[1], overall),
    )


def _describe(table: HeldOut, card: ModelCard, k: int, tree: Node) -> list[dict[str, Any]]:
    found = []
    for box, _ in leaves(tree):
        everyone = rows_in(box, table.bins, np.arange(len(table.arm)))
        rows = everyone[table.report[everyone]]
        conditions = conditions_of(box, table.bins, card.features) or []
        found.append(
            {
                "rule": in_words(conditions),
                "conditions": conditions,
                "share": table.sample.weight[everyone].sum() / table.sample.total,
                "rows": len(rows),
                "effects": {
                    name: table.sample[rows]
                    .estimate(held.scores[rows, k] - held.scores[rows, 0])
                    .as_json()
                    if len(rows)
                    else dict.fromkeys(("estimate", "interval", "standard_error"))
                    for name, held in table.outcomes.items()
                },
            }
        )
    return found
