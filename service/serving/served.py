"""One candidate of one version, compiled and ready to answer."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from sqlalchemy import Connection

from models.arrays import Floats, Ints
from models.card import BASELINE, PREDICTIONS, STANDARD_ERRORS, OutcomeCard
from models.decision import best_arms
from models.encoding.features import RowEncoder
from models.errors import InputError, listed
from models.scorers.program import Program
from service.registry.stored_models import StoredModel


@dataclass(frozen=True)
class Scored:
    """A row for each user. What was not asked for is None."""

    effects: Floats
    low: Floats | None = None
    high: Floats | None = None
    best: Ints | None = None  # 0 where no treated arm is eligible
    gain: Floats | None = None


class ServedModel:
    def __init__(
        self, connection: Connection, stored: StoredModel, outcome: OutcomeCard, candidate: str
    ) -> None:
        self.version_id, self.candidate, self.outcome = stored.id, candidate, outcome
        self.name, self.arms = stored.name, stored.card.arms
        self.heading = {"model": stored.name, "version": stored.version, "outcome": outcome.name}
        self.encoder = RowEncoder(stored.card.features)
        scorers = stored.scorers(connection, outcome.name, candidate)
        scorers[BASELINE] = stored.scorers(connection, outcome.name, BASELINE)[PREDICTIONS]
        self._programs = {
            name: Program(scorer, len(stored.card.features)) for name, scorer in scorers.items()
        }
        self.nbytes = sum(program.nbytes for program in self._programs.values())
        self.last_used = 0

    def effects(self, x: Floats, level: float | None) -> Scored:
        if level is not None and STANDARD_ERRORS not in self._programs:
            raise self._no_interval()
        effects = self._programs[PREDICTIONS](x)
        if level is None:
            return Scored(effects)
        margin = -NormalDist().inv_cdf((1 - level) / 2) * self._programs[STANDARD_ERRORS](x)
        limit = 1.0 if self.outcome.binary else np.inf
        return Scored(
            effects, np.maximum(effects - margin, -limit), np.minimum(effects + margin, limit)
        )

    def decisions(self, x: Floats, terms: Floats, *, redeemed: bool) -> Scored:
        effects = self._programs[PREDICTIONS](x)
        baseline = self._programs[BASELINE](x) if redeemed else effects
        best, gain = best_arms(effects, baseline, terms, *self.outcome.bounds)
        return Scored(effects, best=best, gain=gain)

    def _no_interval(self) -> InputError:
        able = [candidate.id for candidate in self.outcome.candidates if candidate.has_intervals]
        remedy = (
            f"Add `learner`, one of {listed(able)}."
            if able
            else "Train 'linear_dml' or 'causal_forest'."
        )
        return InputError(
            "no_interval", f"This model has no valid interval for one user's effect. {remedy}"
        )
