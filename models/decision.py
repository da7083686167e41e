"""The decision rule, once, for single requests, batches and the valuing of policies."""

import numpy as np

from models.arrays import Floats, Ints, kernel

# A row of terms is the price, then for each treated arm its cost and its redemption cost.
INELIGIBLE = np.inf  # as an arm's cost


@kernel
def best_arms(
    effects: Floats, baseline: Floats, terms: Floats, low: float, high: float
) -> tuple[Ints, Floats]:
    """Each row's best treated arm, counted from 1, and its gain: price·τ − cost − redemption·μ_arm.

    `terms` has a row for each user or one for all. `baseline`, the control's mean outcome, is
    read only where there is a redemption cost. Of arms that tie, the first wins.
    """
    rows, arms = effects.shape
    best, gains = np.zeros(rows, np.int64), np.full(rows, -np.inf)
    for row in range(rows):
        mine = terms[row if len(terms) > 1 else 0]
        for k in range(arms):
            gain = mine[0] * effects[row, k] - mine[1 + k]
            if mine[1 + arms + k] != 0:
                gain -= mine[1 + arms + k] * min(max(baseline[row, 0] + effects[row, k], low), high)
            if gain > gains[row]:
                best[row], gains[row] = k + 1, gain
    return best, gains
