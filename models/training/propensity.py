"""Who was likely to get which arm: taken as given, checked, or estimated."""

from dataclasses import dataclass, replace

import numpy as np

from models.arrays import Floats
from models.errors import InputError, Notice
from models.inference import effective_size
from models.learners.study import Study
from models.problem.problem import Assignment
from models.regression.bases import fit_base
from models.regression.boosting import Boosting
from models.regression.names import BaseName
from models.selection.aggregation import q_aggregate

_FLOOR = 0.01
# A false alarm only costs some precision, but it should be rare enough to be believed.
_RANDOMISATION_LEVEL = 0.001


@dataclass(frozen=True)
class Propensities:
    assignment: Assignment
    source: str  # "given", "randomized" or "estimated"
    clipped_share: float
    notices: list[Notice]

    def effective_size(self, study: Study) -> float:
        return effective_size(study.problem.sample.weight / self.assignment.received)


def find_propensities(study: Study) -> Propensities:
    problem = study.problem
    if problem.assignment is not None:
        # Never clipped: a known probability makes the scores unbiased only as it is.
        return _with_overlap_warning(study, Propensities(problem.assignment, "given", 0.0, []))
    shares, p_value = _estimate(study)
    own = np.arange(problem.rows), problem.arm
    if problem.randomized and p_value > _RANDOMISATION_LEVEL:
        shares = np.broadcast_to(problem.arm_shares, shares.shape)
        return Propensities(Assignment(shares[own], shares), "randomized", 0.0, [])
    floor = np.minimum(_FLOOR, problem.arm_shares / 10)
    clipped = problem.sample.mean(np.any(shares < floor, axis=1))
    if problem.sample.mean(np.sum(shares >= floor, axis=1) == 1) > 0.9:
        raise InputError(
            "no_overlap",
            "The features all but determine the arm for over 90% of the rows, as when a fixed rule "
            "chose it. Like users were never treated differently, so no effect can be learnt. "
            "Randomise a share of users, or remove columns recorded after the treatment.",
        )
    shares = np.maximum(shares, floor)
    shares /= shares.sum(axis=1, keepdims=True)
    notices = []
    if problem.randomized:
        detail = (
            f"`randomized` is true, but the features predict the arm (p = {p_value:.1g}). The "
            "claim fails, so propensities were estimated and the features adjusted for."
        )
        notices.append(Notice("not_randomized", detail))
    found = Propensities(Assignment(shares[own], shares), "estimated", clipped, notices)
    return _with_overlap_warning(study, found)


def _with_overlap_warning(study: Study, found: Propensities) -> Propensities:
    problem = study.problem
    kept = found.effective_size(study)
    if_randomised = effective_size(problem.sample.weight / problem.arm_shares[problem.arm])
    if found.clipped_share < 0.03 and kept > 0.2 * if_randomised:
        return found
    detail = (
        f"Some kinds of user almost never got one of the arms: {found.clipped_share:.1%} of the "
        f"rows have a clipped propensity, and the effective sample size is {kept:,.0f} of "
        f"{problem.rows:,}. Effects for those users are extrapolated."
    )
    return replace(found, notices=[*found.notices, Notice("poor_overlap", detail)])


def _estimate(study: Study) -> tuple[Floats, float]:
    """Held-out shares, from each arm's odds against the control; and a test that they vary."""
    problem, split = study.problem, study.split
    treated = range(1, len(problem.arms))
    in_pair = {k: (problem.arm == 0) | (problem.arm == k) for k in treated}
    tasks = {
        k: study.task(study.xw, 1.0 * (problem.arm == k), 1.0 * in_pair[k], "binary")
        for k in treated
    }
    bases: tuple[BaseName, ...] = ("boosted", "spline")
    jobs = [(k, base) for k in treated for base in bases]
    # Only held-out predictions are used, so nothing is fitted on every row.
    boosting = Boosting(leaves=6, learning_rate=0.15, max_trees=300)
    fitted = study.run(lambda job: fit_base(tasks[job[0]].folds_only(), job[1], boosting), jobs)
    odds, p_values = [np.ones(problem.rows)], []
    for k in treated:
        share = problem.arm_shares[k] / problem.arm_shares[[0, k]].sum()
        models = [fits for (arm, _), fits in zip(jobs, fitted, strict=True) if arm == k]
        held_out = [
            np.full(problem.rows, share),
            *(split.held_out(m, problem.xw)[:, 0] for m in models),
        ]
        labels, weight = tasks[k].labels[0], tasks[k].weight
        chance = q_aggregate(held_out, labels, weight * split.development, 0.0) @ held_out
        odds.append(np.clip(chance, 1e-6, 1 - 1e-6) / np.clip(1 - chance, 1e-6, 1))
        for predicted in held_out[1:]:
            agreement = ((predicted - share) * (labels - share))[in_pair[k]]
            test = problem.sample[in_pair[k]].estimate(agreement)
            # The folds' models share rows, which can double the variance of this mean.
            p_values.append(replace(test, error=np.sqrt(2) * test.error).p_above)
    shares = np.column_stack(odds)
    return shares / shares.sum(axis=1, keepdims=True), min(1.0, min(p_values) * len(p_values))
