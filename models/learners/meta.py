"""The S, T, X, R and DR learners, each a few regressions on any base."""

from collections.abc import Iterable

import numpy as np

from models.arrays import Floats
from models.learners.params import MetaParams
from models.learners.study import Learnt, Nuisances, Study
from models.problem.problem import Assignment, Outcome
from models.problem.split import Fits
from models.regression.bases import fit_base
from models.regression.boosting import Boosting
from models.regression.task import Task
from models.scorers.algebra import side_by_side
from models.scorers.program import predict


def _each(tasks: Iterable[Task], params: MetaParams) -> Fits:
    """A column for each task."""
    assert params.base is not None
    boosting = Boosting(**params.model_dump(exclude={"base"}))
    fits = [fit_base(task, params.base, boosting) for task in tasks]
    return [side_by_side(columns) for columns in zip(*fits, strict=True)]


def s_learner(study: Study, outcome: Outcome, assignment: Assignment, params: MetaParams) -> Fits:
    return _each(
        [study.task(study.xw, outcome.values, 1.0, outcome.kind, study.problem.arm)], params
    )


def t_learner(study: Study, outcome: Outcome, assignment: Assignment, params: MetaParams) -> Fits:
    members = (1.0 * (study.problem.arm == k) for k in range(len(study.problem.arms)))
    return _each(
        (study.task(study.xw, outcome.values, rows, outcome.kind) for rows in members), params
    )


def x_learner(study: Study, nuisances: Nuisances, params: MetaParams) -> Learnt:
    """The two arms' regressions of imputed effects, and their weighted average, as one regression.

    Weighting treated rows by (1 − e)² and controls by e² gives e·g₀ + (1 − e)·g₁ at the optimum.
    """
    arm, y = study.problem.arm, nuisances.outcome.values

    def task(k: int) -> Task:
        # Each training set imputes from its own outcome model, which has not seen its fold.
        labels = [
            np.where(arm == k, y - means[:, 0], means[:, k] - y)
            for means in nuisances.means_by_training_set
        ]
        share = nuisances.share_of_pair(k)
        weight = (arm == k) * (1 - share) ** 2 + (arm == 0) * share**2
        if study.problem.confounders:
            # The effect is averaged over the confounders as they are among all users.
            share = study.problem.arm_shares[k] / study.problem.arm_shares[[0, k]].sum()
            weight = ((arm == k) * (1 - share) + (arm == 0) * share) / nuisances.assignment.received
        return study.task(study.x, labels, weight)

    return Learnt(_each(map(task, nuisances.treated_arms), params))


def r_learner(study: Study, nuisances: Nuisances, params: MetaParams) -> Learnt:
    regressions = (nuisances.residuals(k).as_regression() for k in nuisances.treated_arms)
    return Learnt(_each((study.task(study.x, *regression) for regression in regressions), params))


def dr_learner(study: Study, nuisances: Nuisances, params: MetaParams) -> Learnt:
    return Learnt(_each((study.task(study.x, scores) for scores in nuisances.scores.T), params))


def onto_features(study: Study, fits: Fits) -> Fits:
    """Average the confounders out of a model, since serving will not know them."""
    if not study.problem.confounders:
        return fits
    predictions: list[Floats] = [predict(fit, study.problem.xw) for fit in fits]
    tasks = (study.task(study.x, [p[:, j] for p in predictions]) for j in range(fits[0].width))
    return _each(tasks, MetaParams(base="hybrid", leaves=8, max_trees=100))
