"""What every learner is given: the problem, its folds, and the nuisances fitted on them once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from models.arrays import Floats, Ints
from models.problem.problem import Assignment, Outcome, OutcomeKind, Problem
from models.problem.split import Fits, Split
from models.regression.design import Design
from models.regression.task import Deadline, Task
from models.scorers.nodes import Scorer
from models.scorers.program import predict
from models.threads import Map


@dataclass(frozen=True, eq=False)
class Study:
    problem: Problem
    split: Split
    x: Design  # the features
    xw: Design  # the features and the confounders
    seed: int
    deadline: Deadline
    run: Map

    def task(
        self,
        design: Design,
        labels: Floats | Sequence[Floats],
        weight: Floats | float = 1.0,
        kind: OutcomeKind = "real",
        arm: Ints | None = None,
    ) -> Task:
        """`weight` multiplies the sampling weights."""
        sample, sets = self.problem.sample, self.split.folds + 1
        by_set = [labels] * sets if isinstance(labels, np.ndarray) else labels
        weight = sample.weight * weight
        return Task(
            design, self.split, by_set, weight, sample.unit, self.seed, self.deadline, kind, arm
        )


@dataclass(frozen=True, eq=False)
class Residuals:
    """One treated arm against the control, after taking out what the inputs predict of each."""

    outcome: Floats  # Ỹ
    treatment: Floats  # T̃; 0 for the rows of other arms

    def as_regression(self) -> tuple[Floats, Floats]:
        """The labels and weights whose squared error is the R-loss."""
        labels = np.divide(
            self.outcome, self.treatment, out=np.zeros(len(self.outcome)), where=self.treatment != 0
        )
        return labels, self.treatment**2


@dataclass(frozen=True, eq=False)
class Nuisances:
    problem: Problem
    outcome: Outcome
    assignment: Assignment
    fits: Fits  # every arm's mean outcome, from the features and the confounders
    means: Floats  # rows × arms, each from models that never saw the row

    @cached_property
    def surprise(self) -> Floats:
        own = self.means[np.arange(self.problem.rows), self.problem.arm]
        return np.asarray(self.outcome.values - own)

    @cached_property
    def arm_scores(self) -> Floats:
        by_arm = self.means.copy()
        own = np.arange(self.problem.rows), self.problem.arm
        by_arm[own] += self.surprise / self.assignment.received
        return by_arm

    @cached_property
    def scores(self) -> Floats:
        """Γ: rows × treated arms, each an unbiased but noisy reading of the row's effect."""
        return self.arm_scores[:, 1:] - self.arm_scores[:, :1]

    @cached_property
    def means_by_training_set(self) -> list[Floats]:
        return [predict(fit, self.problem.xw) for fit in self.fits]

    def share_of_pair(self, k: int) -> Floats:
        """P(arm k | the inputs, arm k or the control); the arms' overall shares if unknown."""
        shares = self.assignment.shares
        if shares is None:
            shares = np.broadcast_to(self.problem.arm_shares, self.means.shape)
        return np.asarray(shares[:, k] / (shares[:, 0] + shares[:, k]))

    def residuals(self, k: int) -> Residuals:
        share, arm = self.share_of_pair(k), self.problem.arm
        in_pair = (arm == 0) | (arm == k)
        expected = share * self.means[:, k] + (1 - share) * self.means[:, 0]
        return Residuals(in_pair * (self.outcome.values - expected), in_pair * ((arm == k) - share))

    @property
    def treated_arms(self) -> range:
        return range(1, len(self.problem.arms))


@dataclass(frozen=True)
class Learnt:
    effects: Fits  # a column for each treated arm, from the features alone
    standard_errors: Scorer | None = None
    details: dict[str, Any] = field(default_factory=dict)
