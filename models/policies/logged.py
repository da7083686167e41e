"""What a policy earned once it was live, from draws whose probabilities are known exactly."""

from dataclasses import dataclass

import numpy as np

from models.arrays import Floats, Ints, Mask
from models.inference import Estimate, Sample

# With fewer draws of the control than this, an interval would mean little.
MIN_CONTROLS = 20


@dataclass(frozen=True, eq=False)
class Reading:
    """One account, such as the gain or an outcome, under one policy against treating no one.

    Each array has a row for each draw. The estimate is doubly robust: the model's predictions
    take out noise, and it is unbiased however wrong they have become.
    """

    predicted: Floats
    weight: Floats
    surprise: Floats

    @classmethod
    def of(
        cls, target: Floats, chances: Floats, choice: Ints, levels: Floats, seen: Floats
    ) -> "Reading":
        """`target` and `chances` are two policies' probabilities; `levels` has the predictions."""
        own = np.arange(len(choice)), choice
        predicted = np.sum(target * levels, axis=1) - levels[:, 0]
        return cls(predicted, (target[own] - (choice == 0)) / chances[own], seen - levels[own])

    @classmethod
    def joined(cls, parts: list["Reading"]) -> "Reading":
        return cls(
            *(np.concatenate(one) for one in zip(*(vars(p).values() for p in parts), strict=True))
        )

    def __getitem__(self, rows: Mask) -> "Reading":
        return Reading(self.predicted[rows], self.weight[rows], self.surprise[rows])

    @property
    def scores(self) -> Floats:
        # The weights average 0, so a shift in every outcome since training is only noise.
        return np.asarray(self.predicted + self.weight * (self.surprise - self.surprise.mean()))

    def realised(self, sample: Sample) -> Estimate:
        return sample.estimate(self.scores)

    def over_prediction(self, sample: Sample) -> Estimate:
        return sample.estimate(self.scores - self.predicted)
