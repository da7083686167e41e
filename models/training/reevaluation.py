"""Judges a stored model on other data, none of which it has seen."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from models.arrays import Floats
from models.card import SELECTED, ModelCard
from models.errors import Notice
from models.evaluation.report import Entry, Judged, build_report
from models.learners.defaults import outcome_models
from models.problem.problem import Problem
from models.regression.task import Deadline
from models.scorers.nodes import Scorer
from models.scorers.program import predict
from models.selection.criteria import criterion
from models.threads import Map, thread_map
from models.training.attempts import Attempts, Progress
from models.training.nuisances import fit_nuisances
from models.training.pipeline import start_study
from models.training.plan import Plan
from models.training.propensity import find_propensities


def reevaluate(
    problem: Problem,
    card: ModelCard,
    scorers: Mapping[tuple[str, str], Scorer],
    weights: Mapping[tuple[str, str], float],
    plan: Plan,
    notices: Sequence[Notice],
    progress: Progress,
    run: Map = thread_map,
) -> dict[str, Any]:
    """`scorers` and `weights` go by outcome and name. The problem's arms are among the card's."""
    attempts = Attempts(progress)
    pools = {
        outcome: outcome_models(problem, outcome, thorough=False) for outcome in problem.outcomes
    }
    with threadpool_limits(1):
        study = start_study(problem, plan.seed, Deadline(time.time() + 0.7 * plan.time_limit), run)
        propensities = find_propensities(study)
        stacks = fit_nuisances(study, propensities.assignment, pools, attempts, (0.1, 0.8))
    treated = [card.arms.index(arm) - 1 for arm in problem.arms[1:]]

    def effects(key: tuple[str, str]) -> Floats:
        return predict(scorers[key], problem.xw)[:, treated]

    predicted = dict(zip(scorers, run(effects, scorers), strict=True))
    every_row = np.ones(problem.rows, bool)
    judged = []
    for outcome, stored in zip(problem.outcomes, card.outcomes, strict=True):
        nuisances, name = stacks[outcome][0], outcome.name
        entries = [
            Entry(c.id, c.learner, predicted[name, c.id], weights[name, c.id])
            for c in stored.candidates
        ]
        ranking = criterion(plan.selection, nuisances, every_row)
        model, selected = scorers[name, SELECTED], predicted[name, SELECTED]
        judged.append(Judged(nuisances, model, selected, entries, ranking, every_row, every_row))
    return build_report(
        study, propensities, judged, [*notices, *propensities.notices, *attempts.notices]
    )
