"""Trees that give each leaf its best column of a table of rewards."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields, replace
from itertools import combinations

import numpy as np

from models.arrays import Floats, Ints, Mask
from models.scorers.nodes import MISSING_CODE
from models.threads import thread_map
from models.trees import engine
from models.trees.bins import Bins
from models.trees.branches import (
    EVERY_BIN,
    Branch,
    Node,
    features_of,
    from_engine,
    labels_of,
    merged,
)
from models.trees.tree import Limits, grow_tree, statistics

# Every subset of this many categories is tried at the root of an exact tree.
EXACT_CATEGORIES = 8
# In rows × features². Past it, a root is chosen on an even sample of the rows.
EXACT_WORK = 4e9


@dataclass(frozen=True)
class Search:
    bins: Bins
    rows: Ints
    weight: Floats
    rewards: Floats  # a row for each of `rows`
    min_rows: int

    def __getitem__(self, which: Mask | slice) -> "Search":
        return replace(
            self, rows=self.rows[which], weight=self.weight[which], rewards=self.rewards[which]
        )

    def greedy(self, depth: int, criterion: int = engine.BEST) -> Node:
        columns = self.rewards.shape[1]
        stats = statistics(self.weight, False, self.rewards)
        tree = grow_tree(
            self.bins, self.rows, stats, columns, criterion, Limits(depth, self.min_rows)
        )
        leaf = tree.leaves_of(self.bins, self.rows)
        sums = [
            np.bincount(leaf, self.weight * column, len(tree.nodes)) for column in self.rewards.T
        ]
        return merged(from_engine(tree, np.argmax(sums, axis=0).tolist()))

    def distilled(self, depth: int) -> Node:
        """A classification tree on each row's best column, however little is at stake."""
        chosen = np.eye(self.rewards.shape[1])[self.rewards.argmax(axis=1)]
        return replace(self, rewards=chosen).greedy(depth, engine.SQUARED)

    def rule_list(self, length: int) -> Node:
        """Fix the arm on one side of the best split, and go on with the other side."""
        stump = self.greedy(min(length, 1))
        if isinstance(stump, int):
            return stump
        left = stump.part(self.bins, self.rows)
        lists = (
            replace(stump, right=self[~left].rule_list(length - 1)),
            replace(stump, left=self[left].rule_list(length - 1)),
        )
        return merged(max(lists, key=self.value))

    def value(self, node: Node) -> float:
        labels = labels_of(node, self.bins, self.rows)
        return float(self.weight @ self.rewards[np.arange(len(labels)), labels])

    def optimal(self, depth: int) -> Node:
        """Exact up to depth 2. Deeper, it takes the best depth-2 tree's root and recurses."""
        if depth < 2 or len(self.rows) < 2 * self.min_rows:
            return self.greedy(depth)
        stride = int(np.ceil(len(self.rows) * len(self.bins.sizes) ** 2 / EXACT_WORK))
        sample = replace(self[::stride], min_rows=max(self.min_rows // stride, 1))
        stats = statistics(sample.weight, False, sample.rewards)
        total = engine.histograms(self.bins.codes, sample.rows, stats)
        roots = thread_map(
            lambda j: sample._best_root(j, stats, total), range(len(self.bins.sizes))
        )
        feature = int(np.argmax([value for value, _ in roots]))
        value, left_bins = roots[feature]
        if value <= sample._stump(total) + 1e-9 * abs(value) or value == -np.inf:
            # Two levels gain nothing over one, so the simpler tree is just as good.
            return self.greedy(depth)
        root = Branch(feature, left_bins, 0, 0)
        left = root.part(self.bins, self.rows)
        return merged(
            replace(root, left=self[left].optimal(depth - 1), right=self[~left].optimal(depth - 1))
        )

    def optimal_among(self, features: Collection[int], depth: int) -> Node:
        """The same with only these features, and those that a deeper greedy tree finds."""
        kept = sorted({0, *features, *features_of(self.greedy(depth + 2))})
        bins = Bins(*(getattr(self.bins, field.name)[kept] for field in fields(Bins)))

        def renumbered(node: Node) -> Node:
            if isinstance(node, int):
                return node
            left, right = renumbered(node.left), renumbered(node.right)
            return replace(node, feature=kept[node.feature], left=left, right=right)

        return renumbered(replace(self, bins=bins).optimal(depth))

    def _stump(self, sums: Floats) -> float:
        limits = Limits(1, self.min_rows).as_array()
        return engine.best_stump(
            sums, self.bins.sizes, self.bins.categorical, self.rewards.shape[1], limits
        )

    def _best_root(self, j: int, stats: Floats, total: Floats) -> tuple[float, Mask]:
        best, best_codes = -np.inf, list[int]()
        for codes, left in self._cuts(j, stats, total):
            if (value := self._stump(left) + self._stump(total - left)) > best:
                best, best_codes = value, codes
        left_bins = ~EVERY_BIN
        left_bins[best_codes] = True
        if not total[j, MISSING_CODE, engine.COUNT]:
            left_bins[MISSING_CODE] = total[j, left_bins, engine.COUNT].sum() > len(self.rows) / 2
        return best, left_bins

    def _cuts(self, j: int, stats: Floats, total: Floats) -> Iterator[tuple[list[int], Floats]]:
        """Each way to split on a feature: its left bins, and every feature's histogram there."""
        column = self.bins.codes[j].take(self.rows)
        order = np.argsort(column, kind="stable")
        members = np.split(order, np.searchsorted(column[order], np.arange(1, MISSING_CODE + 1)))
        occupied = [code for code, mine in enumerate(members) if len(mine)]

        def sums(code: int) -> Floats:
            return engine.histograms(
                self.bins.codes, self.rows[members[code]], stats[members[code]]
            )

        if not self.bins.categorical[j]:
            left, missing = np.zeros_like(total), sums(MISSING_CODE)
            for code in (code for code in occupied if code != MISSING_CODE):
                left += sums(code)
                yield [*range(code + 1)], left
                if MISSING_CODE in occupied:
                    yield [*range(code + 1), MISSING_CODE], left + missing
        elif len(occupied) <= EXACT_CATEGORIES:
            each = {code: sums(code) for code in occupied[1:]}
            for codes in (c for size in range(1, len(occupied)) for c in combinations(each, size)):
                yield [*codes], np.sum([each[code] for code in codes], axis=0)
        else:
            # Each category alone, and the prefixes in order of what the best treatment adds.
            means = total[j, occupied, engine.TARGETS :][:, : self.rewards.shape[1]]
            lean = (means[:, 1:].max(axis=1) - means[:, 0]) / total[j, occupied, engine.WEIGHT]
            ranked, left = np.array(occupied)[np.argsort(lean)].tolist(), np.zeros_like(total)
            for at, code in enumerate(ranked):
                left += (alone := sums(code))
                yield from (([code], alone), (ranked[: at + 1], left))
