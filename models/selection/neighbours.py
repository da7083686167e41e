"""The labels of DRNet's nearest-neighbour MISE."""

import numpy as np
from scipy.spatial import KDTree

from models.arrays import Floats, Mask
from models.learners.study import ResponseNuisances

_COMPONENTS = 8
# A neighbour may be this much further off than the nearest, which makes the search far quicker.
_SLACK = 0.5


def neighbours_outcomes(nuisances: ResponseNuisances, rows: Mask) -> Floats:
    """Rows × options: the outcome of another unit's row in that arm, nearest in inputs and dose."""
    surface, problem, menu = nuisances.surface, nuisances.problem, nuisances.surface.doses
    z = surface.inputs.columns(np.flatnonzero(rows)).astype(np.float64)
    z = z @ np.linalg.eigh(z.T @ z)[1][:, -_COMPONENTS:]
    z /= np.sqrt(np.mean(z**2) * z.shape[1]) or 1.0
    arm, dose = menu.decode_rows(surface.treated.own[rows])
    option_arm, option_dose = menu.decode_rows(menu.encode(menu.options))
    y, half = nuisances.outcome.values[rows], problem.sample[rows].unit % 2
    outcomes = np.empty((len(y), len(option_arm)))
    for k in np.unique(option_arm):
        # The dose counts for as much as all the inputs together.
        spread = dose[arm == k].std() or 1.0
        for side in (0, 1):
            asking, lenders = half == side, (arm == k) & (half != side)
            lenders = lenders if lenders.any() else arm == k
            tree = KDTree(np.column_stack([z[lenders], dose[lenders] / spread]))
            for at in np.flatnonzero(option_arm == k):
                wanted = np.pad(
                    z[asking], ((0, 0), (0, 1)), constant_values=option_dose[at] / spread
                )
                outcomes[asking, at] = y[lenders][tree.query(wanted, eps=_SLACK)[1]]
    return outcomes
