"""The three selection scores. Each is a weighted squared error against some label."""

from dataclasses import dataclass

import numpy as np

from models.arrays import Floats, Mask
from models.inference import Estimate, Sample
from models.learners.study import Nuisances
from models.training.plan import Selection


@dataclass(frozen=True)
class Criterion:
    labels: Floats  # rows × treated arms
    emphasis: Floats  # likewise
    sample: Sample
    # How precise each label is. The score ignores this, as the paper's does; blending need not.
    precision: Floats | float = 1.0

    @property
    def blending_weight(self) -> Floats:
        return self.emphasis * self.precision * self.sample.weight[:, None]

    def _losses(self, effects: Floats) -> Floats:
        return np.asarray(np.mean(self.emphasis * (self.labels - effects) ** 2, axis=1))

    def score(self, effects: Floats) -> float:
        return self.sample.mean(self._losses(effects))

    def excess(self, effects: Floats, over: Floats) -> Estimate:
        """The paired difference. A score alone is mostly the labels' noise, which cancels here."""
        return self.sample.estimate(self._losses(effects) - self._losses(over))


def criterion(selection: Selection, nuisances: Nuisances, rows: Mask) -> Criterion:
    labels, emphasis = nuisances.scores, np.ones_like(nuisances.scores)
    if selection == "plug_in":
        labels = nuisances.means[:, 1:] - nuisances.means[:, :1]
    elif selection == "r_loss":
        regressions = [nuisances.residuals(k).as_regression() for k in nuisances.treated_arms]
        labels, emphasis = (np.column_stack(part) for part in zip(*regressions, strict=True))
    problem, shares = nuisances.problem, nuisances.assignment.shares
    # Weights that depend on confounders would shift the effect that is aimed at.
    if selection != "cfcv" or shares is None or problem.confounders:
        return Criterion(labels[rows], emphasis[rows], problem.sample[rows])
    precision = 1 / (1 / shares[rows, :1] + 1 / shares[rows, 1:])
    return Criterion(labels[rows], emphasis[rows], problem.sample[rows], precision)
