"""The decision rules, once, for single requests and for batches."""

import numpy as np

from models.arrays import Array, Floats, Ints, kernel

INELIGIBLE = np.inf  # as an arm's cost


@kernel
def best_arms(
    effects: Floats, baseline: Floats, terms: Floats, low: float, high: float
) -> tuple[Ints, Floats, Floats]:
    """Each row's arm, its best gain, and each treated arm's: price·τ − cost − redemption·μ_arm.

    A row of `terms` is the price, each treated arm's cost, and each one's redemption cost; there
    is one for each user or one for all. `baseline`, the control's mean outcome, is read only
    where there is a redemption cost. The control wins at a gain of 0, and of equal arms the first.
    """
    rows, arms = effects.shape
    chosen, gains = np.zeros(rows, np.int64), np.full(rows, -np.inf)
    by_arm = np.empty((rows, arms))
    for row in range(rows):
        mine = terms[row if len(terms) > 1 else 0]
        for k in range(arms):
            gain = mine[0] * effects[row, k] - mine[1 + k]
            if mine[1 + arms + k] != 0:
                gain -= mine[1 + arms + k] * min(max(baseline[row, 0] + effects[row, k], low), high)
            by_arm[row, k] = gain
            if gain > gains[row]:
                chosen[row], gains[row] = (k + 1 if gain > 0 else 0), gain
    return chosen, gains, by_arm


@kernel
def best_doses(
    effects: Floats, gains: Floats, chosen: Ints, arm_of: Ints, dose_of: Floats
) -> tuple[Floats, Floats]:
    """Rows × treated arms: the effect and the dose of each one's chosen option, or of its best.

    `effects` and `gains` have a column for each treated option; the others count the control.
    """
    rows, arms = len(effects), arm_of.max()
    found, doses, best = np.zeros((rows, arms)), np.zeros((rows, arms)), np.empty(arms)
    for row in range(rows):
        best[:] = -np.inf
        for option in range(len(arm_of) - 1, 0, -1):
            k, gain = arm_of[option] - 1, gains[row, option - 1]
            # Unlike "at least", this also takes a gain of NaN, whose effect is then refused.
            if option == chosen[row] or not gain < best[k]:
                best[k] = np.inf if option == chosen[row] else gain
                found[row, k], doses[row, k] = effects[row, option - 1], dose_of[option]
    return found, doses


@kernel
def policy_arms(
    outputs: Floats, eligible: Floats, explore: float, draws: Array
) -> tuple[Ints, Floats, Floats]:
    """Each row's arm, its gain (for the control, the best treated arm's), and all the chances.

    A row of `outputs` is a preference for each arm, then each treated arm's effect and its gain.
    `draws` has two uniform 64-bit words for each row: whether to explore, and which arm.
    """
    rows, arms = len(outputs), eligible.shape[1]
    chosen, gains = np.zeros(rows, np.int64), np.full(rows, -np.inf)
    chances = np.empty((rows, arms))
    for row in range(rows):
        mine = eligible[row if len(eligible) > 1 else 0]
        preferred, options = 0, 1
        for k in range(1, arms):
            if mine[k]:
                options += 1
                gains[row] = max(gains[row], outputs[row, 2 * arms - 2 + k])
                if outputs[row, k] > outputs[row, preferred]:
                    preferred = k
        arm = preferred
        if draws[2 * row] / 2.0**64 < explore:
            arm, skips = 0, min(int(draws[2 * row + 1] / 2.0**64 * options), options - 1)
            while skips:
                arm += 1
                skips -= mine[arm] != 0
        chosen[row] = arm
        for k in range(arms):
            chances[row, k] = explore / options * mine[k] + (1 - explore) * (k == preferred)
        if arm:
            gains[row] = outputs[row, 2 * arms - 2 + arm]
    return chosen, gains, chances


def warm_up() -> None:
    best_arms(np.zeros((1, 1)), np.zeros((1, 1)), np.zeros((1, 3)), 0.0, 1.0)
    best_doses(np.zeros((1, 1)), np.zeros((1, 1)), np.zeros(1, np.int64), np.arange(2), np.zeros(2))
    policy_arms(np.zeros((1, 4)), np.ones((1, 2)), 0.0, np.frombuffer(bytes(16), np.uint64))
