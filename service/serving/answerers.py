"""One answerer for each kind of question.

It turns a request's or a row's own fields into a row of terms, and encoded users with their terms
into `Scored`.
"""

import hashlib
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, ClassVar

import numpy as np

from models.arrays import Floats, Ints
from models.card import BASELINE, PREDICTIONS, STANDARD_ERRORS
from models.decision import best_arms, policy_arms
from models.errors import InputError, listed
from service.serving.questions import (
    Asked,
    DecideQuestion,
    EffectQuestion,
    PolicyQuestion,
    PolicyUser,
    PricedUser,
    User,
)
from service.serving.served import Served, ServedModel, ServedPolicy
from service.serving.terms import chosen_arms, terms_of


@dataclass(slots=True)
class Scored:
    """A row for each user. What was not asked for is None."""

    effects: Floats
    intervals: tuple[Floats, Floats] | None = None
    arm: Ints | None = None  # 0 is the control
    gain: Floats | None = None  # −∞ where no treated arm is eligible
    probability: Floats | None = None
    decision_id: list[str] | None = None


UserIds = Sequence[str | None]


@dataclass(slots=True)
class Effects:
    served: ServedModel
    question: EffectQuestion
    row_type: ClassVar[type[User]] = User
    needs_user: ClassVar[bool] = False

    def shown_arms(self) -> Sequence[str]:
        return chosen_arms(self.question.arms, self.served.arms)

    def terms(self, own: dict[str, Any]) -> list[float]:
        return []

    def score(self, x: Floats, terms: Sequence[list[float]], users: UserIds) -> Scored:
        programs, level = self.served.programs, self.question.interval
        if level is not None and STANDARD_ERRORS not in programs:
            able = [c.id for c in self.served.outcome.candidates if c.has_intervals]
            remedy = (
                f"Add `learner`, one of {listed(able)}."
                if able
                else "Train 'linear_dml' or 'causal_forest'."
            )
            raise InputError(
                "no_interval", f"This model has no valid interval for one user's effect. {remedy}"
            )
        effects = programs[PREDICTIONS](x)
        if level is None:
            return Scored(effects)
        margin = -NormalDist().inv_cdf((1 - level) / 2) * programs[STANDARD_ERRORS](x)
        limit = 1.0 if self.served.outcome.binary else np.inf
        return Scored(
            effects, (np.maximum(effects - margin, -limit), np.minimum(effects + margin, limit))
        )


@dataclass(slots=True)
class Decisions:
    served: ServedModel
    question: DecideQuestion
    row_type: ClassVar[type[User]] = PricedUser
    needs_user: ClassVar[bool] = False

    def shown_arms(self) -> Sequence[str]:
        return self.served.arms[1:]

    def terms(self, own: dict[str, Any]) -> list[float]:
        return terms_of(
            self.question.model_copy(update=own) if own else self.question, self.served.arms
        )

    def score(self, x: Floats, terms: Sequence[list[float]], users: UserIds) -> Scored:
        served = self.served
        baseline = effects = served.programs[PREDICTIONS](x)
        if any(any(row[len(served.arms) :]) for row in terms):
            baseline = served.programs[BASELINE](x)
        arm, gain = best_arms(effects, baseline, np.array(terms), *served.outcome.bounds)
        return Scored(effects, arm=arm, gain=gain)


@dataclass(slots=True)
class PolicyDecisions:
    served: ServedPolicy
    question: PolicyQuestion
    row_type: ClassVar[type[User]] = PolicyUser

    @property
    def needs_user(self) -> bool:
        return self.served.card.explore > 0

    def shown_arms(self) -> Sequence[str]:
        return self.served.arms[1:]

    def terms(self, own: dict[str, Any]) -> list[float]:
        """1 for each arm that both the policy and the request allow."""
        arms = self.served.arms
        allowed = chosen_arms(own.get("arms", self.question.arms), arms)
        return [
            1.0,
            *(float(arm in allowed and arm in self.served.card.eligible) for arm in arms[1:]),
        ]

    def score(self, x: Floats, terms: Sequence[list[float]], users: UserIds) -> Scored:
        card, arms = self.served.card, len(self.served.arms)
        outputs, window = self.served.program(x), int(time.time() // card.outcome_window)
        # The same user draws the same numbers until the window turns, whichever server is asked.
        draws = [
            hashlib.blake2b(
                f"{self.served.version_id} {window} {user}".encode(), digest_size=16
            ).digest()
            if user is not None
            else uuid.uuid4().bytes
            for user in users
        ]
        chance = np.frombuffer(b"".join(draws), "<u8").reshape(-1, 2) / 2.0**64
        arm, gain, probability = policy_arms(outputs, np.array(terms), card.explore, chance)
        effects = outputs[:, arms : 2 * arms - 1]
        return Scored(effects, None, arm, gain, probability, [draw.hex() for draw in draws])


Answerer = Effects | Decisions | PolicyDecisions


def answerer(served: Served, question: Asked) -> Answerer:
    if isinstance(served, ServedPolicy):
        assert isinstance(question, PolicyQuestion)
        return PolicyDecisions(served, question)
    if isinstance(question, DecideQuestion):
        return Decisions(served, question)
    assert isinstance(question, EffectQuestion)
    return Effects(served, question)
