"""The two forms that a policy takes: a threshold on the model's predictions, and a tree."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from models.arrays import Floats, Ints
from models.policies.accounts import Books, Part, Source, Tilt
from models.trees.branches import Node, labels_of

# As a share of a typical gain: too small to reorder users whose gains really differ.
_TIE_BREAK = 1e-5


@dataclass(frozen=True, eq=False)
class Threshold:
    """Each user's best arm by predicted reward, or the control if none is above 0."""

    books: Books
    tilt: Tilt
    source: Source = "predicted"

    @cached_property
    def jitter(self) -> float:
        """A limit may have to split users whose predictions are all the same."""
        if not any(self.tilt.per_unit.values()):
            return 0.0
        return _TIE_BREAK * typical_size(self.books.ledger("development", "predicted").gain)

    def arms(self, part: Part) -> Ints:
        ledger = self.books.ledger(part, self.source)
        rewards = ledger.rewards(self.tilt)
        if self.jitter:
            rewards[:, 1:] += self.jitter * ledger.tie_break
        rewards[:, ~self.books.economics.eligible] = -np.inf
        return np.asarray(rewards.argmax(axis=1))


@dataclass(frozen=True, eq=False)
class TreeRule:
    """A leaf's label is a column of `options`: an arm for everyone, or another policy's arms."""

    books: Books
    node: Node
    options: Ints  # all rows × options

    def arms(self, part: Part) -> Ints:
        rows = self.books.ledger(part, "observed").rows
        return np.asarray(
            self.options[rows, labels_of(self.node, self.books.table.bins, rows)], np.int64
        )


Rule = Threshold | TreeRule


def typical_size(account: Floats) -> float:
    return float(np.mean(np.abs(account[:20_000, 1:]))) or 1.0
