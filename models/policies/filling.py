"""Moves one cut of a tree, or adds one, so that the tree just meets a limit.

A penalty alone cannot do that: whole leaves change their arm at once as it rises.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from models.arrays import Floats, Ints, Mask
from models.scorers.nodes import MISSING_CODE
from models.trees.bins import MAX_BINS, Bins
from models.trees.branches import Branch, Node, labels_of, merged
from models.trees.engine import histograms


@dataclass(frozen=True)
class Filling:
    bins: Bins
    rows: Ints
    # Weighted, with a row for each of `rows` and a column for each label.
    rewards: Floats
    load: Floats
    max_depth: int
    min_rows: int

    def _totals(self, node: Node, at: Ints) -> Floats:
        labels = labels_of(node, self.bins, self.rows[at])
        return np.column_stack([self.rewards[at, labels], self.load[at, labels]])

    def edited(self, tree: Node, least: float, most: float) -> tuple[float, Node]:
        """The best tree that differs in one split and adds this much load, and what it gains."""
        edits = self._edits(tree, np.arange(len(self.rows)), 0, (least, most), lambda node: node)
        gain, best = max(edits, key=lambda edit: edit[0], default=(-np.inf, tree))
        return gain, merged(best)

    def _edits(
        self,
        node: Node,
        at: Ints,
        depth: int,
        room: tuple[float, float],
        put: Callable[[Node], Node],
    ) -> Iterator[tuple[float, Node]]:
        now = self._totals(node, at).sum(axis=0)
        if isinstance(node, Branch):
            pairs: list[tuple[Node, Node]] = [(node.left, node.right), (node.right, node.left)]
            left = node.part(self.bins, self.rows[at])
            yield from self._edits(
                node.left, at[left], depth + 1, room, lambda n: put(replace(node, left=n))
            )
            yield from self._edits(
                node.right, at[~left], depth + 1, room, lambda n: put(replace(node, right=n))
            )
        else:
            others = range(self.rewards.shape[1]) if depth < self.max_depth else ()
            pairs = [
                pair for other in others if other != node for pair in ((node, other), (other, node))
            ]
        for sides in pairs:
            on_left, on_right = (self._totals(side, at) for side in sides)
            stats = np.column_stack([on_left - on_right, np.ones((len(at), 2))])
            gain, feature, left_bins = self._best_cut(at, stats, on_right.sum(axis=0) - now, room)
            if gain > -np.inf:
                yield gain, put(Branch(feature, left_bins, *sides))

    def _best_cut(
        self, at: Ints, stats: Floats, change: Floats, room: tuple[float, float]
    ) -> tuple[float, int, Mask]:
        """`change` is that in reward and load if every row went right."""
        sums = histograms(self.bins.codes, self.rows[at], stats)
        codes = np.arange(MISSING_CODE + 1)
        # Numbers go left in their own order, and categories by the reward that they add per row.
        per_row = np.divide(
            sums[..., 0], sums[..., 2], out=np.full(sums.shape[:2], -np.inf), where=sums[..., 2] > 0
        )
        order = np.where(
            self.bins.categorical[:, None], np.argsort(-per_row, axis=1, kind="stable"), codes
        )
        left = np.cumsum(np.take_along_axis(sums, order[..., None], axis=1), axis=1)
        fits = (room[0] <= change[1] + left[..., 1]) & (change[1] + left[..., 1] <= room[1])
        fits &= np.minimum(left[..., 2], len(at) - left[..., 2]) >= self.min_rows
        fits &= self.bins.categorical[:, None] | (
            codes < np.minimum(self.bins.sizes, MAX_BINS)[:, None]
        )
        gains = np.where(fits, change[0] + left[..., 0], -np.inf)
        feature, cut = np.unravel_index(gains.argmax(), gains.shape)
        return float(gains[feature, cut]), int(feature), np.isin(codes, order[feature, : cut + 1])
