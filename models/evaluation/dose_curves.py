"""The population's dose-response curves."""

from typing import Any

from models.arrays import Floats
from models.learners.study import ResponseNuisances


def dose_curves(nuisances: ResponseNuisances, effects: Floats) -> dict[str, list[dict[str, Any]]]:
    """At each dose on offer: the doubly robust average effect, and the model's held-out one."""
    menu, sample = nuisances.surface.doses, nuisances.problem.sample
    scores = nuisances.scores_at_doses()
    return {
        arm.name: [
            {"dose": dose}
            | sample.estimate(scores[:, at] - scores[:, 0]).as_json()
            | {"predicted": sample.mean(effects[:, at - 1]) if at else 0.0}
            | {"mean_outcome": sample.mean(scores[:, at])}
            for dose, at in zip(arm.doses, menu.places(arm, arm.doses), strict=True)
        ]
        for arm in menu.arms
    }
