"""The population's dose-response curves."""

from typing import Any

import numpy as np

from models.arrays import Floats
from models.learners.study import ResponseNuisances
from models.scorers.program import predict

# As a share of a dose's overall frequency: the least chance of it that a row is weighted by.
_FLOOR = 0.1


def dose_curves(nuisances: ResponseNuisances, effects: Floats) -> dict[str, list[dict[str, Any]]]:
    """At each dose on offer: the doubly robust average effect, and the model's held-out one.

    Each dose is corrected by the rows next to it alone, so that its interval leans on no shape.
    """
    surface, sample = nuisances.surface, nuisances.problem.sample
    menu, hats = surface.doses, predict(surface.hats, surface.design.x)
    scores = nuisances.responses.copy()
    for at in np.flatnonzero(hats.any(axis=0)):
        weight = hats[:, at] / np.maximum(nuisances.law[:, at], _FLOOR * hats[:, at].mean())
        scores[:, at] += weight / sample.mean(weight) * nuisances.surprise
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
