"""Trains every candidate on shared nuisances, and blends them."""

import time
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from models.arrays import Floats
from models.errors import Notice
from models.learners.catalog import LEARNERS, Candidate
from models.learners.defaults import outcome_models
from models.learners.meta import onto_features
from models.learners.study import Learnt, Nuisances, Study
from models.problem.problem import Problem
from models.problem.split import Fits, split_units
from models.regression.design import Design
from models.regression.task import Deadline
from models.scorers.algebra import columns, contrasts, link, weighted_sum
from models.scorers.nodes import Curve, Scorer
from models.scorers.program import Program
from models.selection.blend import blend_weights
from models.selection.criteria import criterion
from models.threads import Map, thread_map
from models.training.attempts import Attempts, Progress, learner_function, out_of_fold
from models.training.nuisances import OutcomeModel, fit_nuisances
from models.training.plan import Plan
from models.training.propensity import Propensities, find_propensities


@dataclass(frozen=True)
class Contender:
    candidate: Candidate
    learnt: Learnt
    held_out: Floats  # every row's effects, from models that never saw it


@dataclass(frozen=True)
class OutcomeResult:
    nuisances: Nuisances
    outcome_models: list[OutcomeModel]
    contenders: list[Contender]
    weights: Floats
    baseline: Scorer  # the control's mean outcome, from the features alone
    held_out_baseline: Floats

    def bounded(self, effects: Scorer) -> Scorer:
        binary = self.nuisances.outcome.kind == "binary"
        return link(effects, Curve.IDENTITY, -1, 1) if binary else effects

    @property
    def served(self) -> Scorer:
        return self.bounded(_blend(self.contenders, self.weights))

    @property
    def held_out(self) -> Floats:
        """What the served blend predicted before it was refitted on every row."""
        return np.asarray(
            sum(w * c.held_out for w, c in zip(self.weights, self.contenders, strict=True))
        )


@dataclass(frozen=True)
class Training:
    study: Study
    propensities: Propensities
    outcomes: list[OutcomeResult]
    notices: list[Notice]


def start_study(problem: Problem, seed: int, deadline: Deadline, run: Map) -> Study:
    x = Design(problem.x, problem.features)
    xw = Design(problem.xw, problem.features + problem.confounders) if problem.confounders else x
    split = split_units(problem.arm, problem.sample.unit, seed)
    return Study(problem, split, x, xw, seed, deadline, run)


def train(
    problem: Problem, plan: Plan, progress: Progress = lambda *_: None, run: Map = thread_map
) -> Training:
    start, attempts = time.time(), Attempts(progress)
    wanted = {outcome: plan.candidates(problem, outcome) for outcome in problem.outcomes}
    pools = {}
    for outcome, candidates in wanted.items():
        usual = outcome_models(problem, outcome, thorough=plan.learners is None)
        extra = [c for c in candidates if c.models_outcomes and not any(map(c.same_model, usual))]
        # What was asked for by name comes last, where the time limit cannot shut it out.
        pools[outcome] = usual + extra

    # Fits run side by side, each on one thread.
    with threadpool_limits(1):
        study = start_study(problem, plan.seed, Deadline(start + 0.45 * plan.time_limit), run)
        progress(0.02, "checking the assignment")
        propensities = find_propensities(study)
        stacks = fit_nuisances(study, propensities.assignment, pools, attempts, (0.1, 0.6))

        study = replace(study, deadline=Deadline(start + 0.75 * plan.time_limit))
        jobs = [
            (outcome, candidate)
            for outcome, candidates in wanted.items()
            for candidate in candidates
            if not candidate.models_outcomes or _outcome_fits(candidate, stacks[outcome][1])
        ]
        if {outcome for outcome, _ in jobs} != set(wanted):
            raise attempts.nothing_fitted()
        fitted = attempts.each(
            study,
            jobs,
            lambda outcome, candidate: _contender(study, candidate, *stacks[outcome]),
            (0.6, 0.9),
            lambda candidate: candidate.is_quick or candidate.models_outcomes,
        )
        progress(0.9, "selecting")
        results = run(
            lambda outcome: _select(study, plan, *stacks[outcome], [c for _, c in fitted[outcome]]),
            problem.outcomes,
        )
    notices = propensities.notices + attempts.notices
    if study.deadline.passed:
        notices.append(Notice("time_limit", "The time limit cut the training short."))
    return Training(study, propensities, results, notices)


def _outcome_fits(candidate: Candidate, models: list[OutcomeModel]) -> Fits | None:
    return next((model.fits for model in models if model.candidate.same_model(candidate)), None)


def _contender(
    study: Study, candidate: Candidate, nuisances: Nuisances, models: list[OutcomeModel]
) -> Contender:
    if LEARNERS[candidate.learner].models_outcomes:
        means = _outcome_fits(candidate, models) or nuisances.fits
        learnt = Learnt(onto_features(study, [contrasts(fit) for fit in means]))
    else:
        learnt = learner_function(candidate)(study, nuisances, candidate.params)
    held_out = np.empty_like(nuisances.scores)
    held_out[study.split.development] = out_of_fold(study, learnt.effects)
    held_out[study.split.report] = study.split.on_report(learnt.effects, study.problem.xw)
    if nuisances.outcome.kind == "binary":
        held_out = np.clip(held_out, -1, 1)
    return Contender(candidate, learnt, held_out)


def _blend(contenders: list[Contender], weights: Floats) -> Scorer:
    return weighted_sum([contender.learnt.effects[-1] for contender in contenders], weights)


def _select(
    study: Study,
    plan: Plan,
    nuisances: Nuisances,
    models: list[OutcomeModel],
    contenders: list[Contender],
) -> OutcomeResult:
    rows, features = study.split.development, len(study.problem.features)
    weights = blend_weights(
        [contender.held_out[rows] for contender in contenders],
        criterion(plan.selection, nuisances, rows),
        lambda weights: Program(_blend(contenders, weights), features).operations,
        ensemble=plan.ensemble,
    )
    baseline = onto_features(study, [columns(fit, 0) for fit in nuisances.fits])
    held_out = nuisances.means[:, :1].copy()
    if study.problem.confounders:
        held_out = study.split.held_out(baseline, study.problem.xw)
    return OutcomeResult(nuisances, models, contenders, weights, baseline[-1], held_out)
