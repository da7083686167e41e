"""What each arm would earn and cost for each row, as the model predicts it or as the data show."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from models.arrays import Floats, Ints, Mask
from models.card import SELECTED, ModelCard
from models.evaluation.held_out import HeldOut
from models.inference import Estimate
from models.problem.split import FIT, REPORT, SELECT

Part = Literal["fit", "select", "development", "report", "all"]
# Held-out predictions; doubly robust scores; the served model's predictions; or the real outcome
# for the arm that was received and predictions for the others.
Source = Literal["predicted", "observed", "refitted", "mixed"]
_ROLES: dict[Part, tuple[int, ...]] = {
    "fit": (FIT,),
    "select": (SELECT,),
    "development": (FIT, SELECT),
    "report": (REPORT,),
    "all": (FIT, SELECT, REPORT),
}
SPEND = None  # in place of an outcome's name


@dataclass(frozen=True)
class Economics:
    """The arrays have an entry for each option, the control's first. Policies call them arms."""

    values: Mapping[str, float]
    cost: Floats
    redemption: Floats
    redeemed: str  # the outcome that a redemption cost is paid on
    eligible: Mask
    explore: float = 0.0


@dataclass(frozen=True)
class Tilt:
    """Penalties that steer a search into its limits: per unit of outcome or spend, and per head."""

    per_unit: Mapping[str | None, float] = field(default_factory=dict)
    per_head: float = 0.0

    def weights(self, economics: Economics) -> dict[str | None, float]:
        """The worth of a unit of each account, after the penalties."""
        weights: dict[str | None, float] = {SPEND: -1.0}
        weights |= economics.values.items()
        for name, penalty in self.per_unit.items():
            weights[name] = weights.get(name, 0.0) - penalty
        return weights


class Ledger:
    """One part of the rows, seen through one source. Every account is rows × arms."""

    def __init__(self, books: "Books", part: Part, source: Source) -> None:
        self.books, self.source = books, source
        self.rows = np.flatnonzero(np.isin(books.table.role, _ROLES[part]))
        self.sample = books.table.sample[self.rows]
        self._accounts: dict[str | None, Floats] = {}

    def _baseline_and_effects(self, name: str) -> tuple[Floats, Floats]:
        table, rows = self.books.table, self.rows
        held = table.outcomes[name]
        if self.source == "observed":
            scores = held.scores.take(rows, axis=0)
            return scores[:, :1], scores - scores[:, :1]
        baseline, effects = held.baseline, held.effects[self.books.models.get(name, SELECTED)]
        if self.source == "refitted":
            baseline, effects = held.refitted[:, :1], held.refitted[:, 1:]
        baseline, effects = baseline[rows], np.column_stack([np.zeros(len(rows)), effects[rows]])
        if self.source == "mixed":
            own = np.flatnonzero(table.arm[rows] < len(self.books.card.arms))
            effects[own, table.arm[rows][own]] = (held.values[rows] - baseline[:, 0])[own]
        return baseline, effects

    def account(self, name: str | None) -> Floats:
        """The effect on an outcome, or the spend."""
        if name not in self._accounts:
            self._accounts[name] = (
                self._spend() if name is None else self._baseline_and_effects(name)[1]
            )
        return self._accounts[name]

    def _spend(self) -> Floats:
        economics = self.books.economics
        if not economics.redemption.any():
            return np.broadcast_to(economics.cost, (len(self.rows), len(economics.cost)))
        level = np.add(*self._baseline_and_effects(economics.redeemed))
        if self.source != "observed":
            level = np.clip(level, *self.books.bounds(economics.redeemed))
        return np.asarray(economics.cost + economics.redemption * level)

    def rewards(self, tilt: Tilt) -> Floats:
        weights = tilt.weights(self.books.economics).items()
        rewards = np.asarray(sum(weight * self.account(name) for name, weight in weights))
        rewards[:, 1:] -= tilt.per_head
        return rewards

    @cached_property
    def gain(self) -> Floats:
        return self.rewards(Tilt())

    @cached_property
    def tie_break(self) -> Floats:
        return self.books.table.tie_break[self.rows, None]

    def realised(self, account: Floats, arms: Ints) -> Floats:
        """Each row's share of an account under a policy, exploration included."""
        economics, chosen = self.books.economics, account[np.arange(len(arms)), arms]
        if not economics.explore:
            return chosen
        at_random = account @ (economics.eligible / economics.eligible.sum())
        return np.asarray((1 - economics.explore) * chosen + economics.explore * at_random)

    def mean(self, account: Floats, arms: Ints) -> float:
        return self.sample.mean(self.realised(account, arms))

    def estimate(self, account: Floats, arms: Ints) -> Estimate:
        return self.sample.estimate(self.realised(account, arms))


@dataclass
class Books:
    table: HeldOut
    card: ModelCard
    economics: Economics
    # By outcome, a candidate whose predictions stand in for the selected model's.
    models: Mapping[str, str] = field(default_factory=dict)
    _ledgers: dict[tuple[Part, Source], Ledger] = field(default_factory=dict, init=False)

    def ledger(self, part: Part, source: Source) -> Ledger:
        if (part, source) not in self._ledgers:
            self._ledgers[part, source] = Ledger(self, part, source)
        return self._ledgers[part, source]

    def bounds(self, name: str) -> tuple[float, float]:
        return next(outcome.bounds for outcome in self.card.outcomes if outcome.name == name)
