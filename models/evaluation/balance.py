"""How alike the arms were before the treatment."""

from typing import Any

import numpy as np

from models.arrays import Floats
from models.problem.problem import Problem
from models.regression.design import Design


def balance(problem: Problem, design: Design, received: Floats | None) -> list[dict[str, Any]]:
    """Each input's largest gap between an arm and the control, in standard deviations."""
    member = (problem.arm[:, None] == np.arange(len(problem.arms))).astype(np.float32)
    spread = np.maximum(design.matrix[design.sample].std(axis=0), 1e-12)

    def gaps(weight: Floats) -> list[float]:
        weights = member * weight[:, None].astype(np.float32)
        means = weights.T @ design.matrix / weights.sum(axis=0, dtype=float)[:, None]
        largest = np.zeros(len(design.features))
        np.maximum.at(largest, design.linear.feature, np.abs(means - means[0]).max(axis=0) / spread)
        return list(largest.tolist())

    columns = {"gap": gaps(problem.sample.weight)}
    if received is not None:
        columns["weighted_gap"] = gaps(problem.sample.weight / received)
    return [
        {"column": feature.name} | {name: values[j] for name, values in columns.items()}
        for j, feature in enumerate(design.features)
    ]
