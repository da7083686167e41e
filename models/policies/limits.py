"""Budgets and guardrails, met by raising a penalty on what each one limits until it holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from models.arrays import Floats, Ints
from models.errors import InputError, shown
from models.policies.accounts import SPEND, Books, Ledger, Part, Source, Tilt
from models.policies.rules import Rule, typical_size

_SWEEPS = 3
_STEEPEST = np.pi / 2 - 1e-6


@dataclass(frozen=True)
class Limit:
    """sign × the policy's average must be at most sign × `bound`."""

    account: str | None  # an outcome, or SPEND
    bound: float
    sign: int = 1

    def reach(self, books: Books, part: Part, arms: Ints) -> float:
        """The spend as estimated; an effect at its one-sided 95% bound."""
        ledger = books.ledger(part, "observed")
        estimate = ledger.estimate(ledger.account(self.account), arms)
        return estimate.value if self.account is SPEND else estimate.interval(0.9)[self.sign > 0]

    def excess(self, reach: float) -> float:
        return self.sign * (reach - self.bound) - 1e-12 * abs(self.bound)

    def margin(self, books: Books, part: Part) -> float:
        """About what each treated user adds to a guardrail's bound, by widening it."""
        if self.account is SPEND:
            return 0.0
        ledger = books.ledger(part, "observed")
        return 1.645 * max(ledger.sample.estimate(c).error for c in ledger.account(self.account).T)

    def load(self, ledger: Ledger, margin: float) -> Floats:
        """Rows × arms: what each choice uses up of the limit."""
        treated = np.arange(len(ledger.books.economics.cost)) > 0
        return np.asarray(self.sign * ledger.account(self.account) + margin * treated)


def reach_on(books: Books, limits: Sequence[Limit], *parts: Part) -> Callable[[Rule], list[float]]:
    """A guardrail's worst bound over `parts`. The spend is measured on the first alone."""

    def reach(rule: Rule) -> list[float]:
        arms = [(part, rule.arms(part)) for part in parts]
        return [
            max(
                (
                    limit.reach(books, *one)
                    for one in (arms[:1] if limit.account is SPEND else arms)
                ),
                key=limit.excess,
            )
            for limit in limits
        ]

    return reach


@dataclass(frozen=True)
class Trial:
    rule: Rule
    tilt: Tilt
    reach: list[float]
    excess: Floats

    @property
    def allowed(self) -> bool:
        return bool(np.all(self.excess <= 0))


@dataclass
class LimitedSearch:
    """A budget, if there is one, is the first limit."""

    books: Books
    limits: Sequence[Limit]
    margins: Sequence[float]
    reach: Callable[[Rule], list[float]]
    # Where a rule's worth is measured.
    part: Part
    source: Source
    trials: list[Trial] = field(default_factory=list)

    def worth(self, rule: Rule, tilt: Tilt | None = None) -> float:
        ledger = self.books.ledger(self.part, self.source)
        return ledger.mean(ledger.rewards(tilt) if tilt else ledger.gain, rule.arms(self.part))

    def judge(self, rule: Rule, tilt: Tilt) -> Trial:
        reach = self.reach(rule)
        excess = np.array([limit.excess(r) for limit, r in zip(self.limits, reach, strict=True)])
        self.trials.append(Trial(rule, tilt, reach, excess))
        return self.trials[-1]

    def run(
        self,
        fit: Callable[[Tilt], Rule],
        steps: int,
        fill: Callable[[int, Trial, Trial], Trial] = lambda at, within, over: within,
    ) -> None:
        """Bisect each guardrail's penalty in turn, and at every step the budget's.

        `fill` may improve on the last rule within a limit, given the last one over it too.
        """
        angles, budgeted = np.zeros(len(self.limits)), self.limits[0].account is SPEND

        def bisect(at: int, attempt: Callable[[], Trial]) -> Trial:
            angles[at], low, high = 0.0, 0.0, _STEEPEST
            if (over := attempt()).excess[at] <= 0:
                return over
            within = None
            for _ in range(steps):
                angles[at] = (low + high) / 2
                if (trial := attempt()).excess[at] <= 0:
                    within, high = trial, angles[at]
                else:
                    over, low = trial, angles[at]
            angles[at] = high
            return fill(at, within or attempt(), over)

        def as_tilted() -> Trial:
            tilt = self._tilt(np.tan(angles))
            return self.judge(fit(tilt), tilt)

        def on_budget() -> Trial:
            return bisect(0, as_tilted) if budgeted else as_tilted()

        guardrails = range(budgeted, len(self.limits))
        if not guardrails:
            on_budget()
        for _ in range(_SWEEPS if len(guardrails) > 1 else 1):
            for at in guardrails:
                bisect(at, on_budget)
            if not angles[budgeted:].any():
                return
        # Penalties that pull against each other converge from outside the limits.
        steepness = np.tan(angles)
        for factor in (1.02, 1.1, 1.3, 2.0) if len(guardrails) > 1 else ():
            angles[:] = np.arctan(factor * steepness)
            on_budget()

    @cached_property
    def _scales(self) -> Floats:
        """The penalties at which each limit weighs about as much as the gain."""
        ledger = self.books.ledger("development", "predicted")
        sizes = [typical_size(ledger.account(limit.account)) for limit in self.limits]
        return np.asarray(typical_size(ledger.gain) / np.add(sizes, self.margins))

    def _tilt(self, steepness: Floats) -> Tilt:
        per_unit: dict[str | None, float] = {}
        per_head = 0.0
        for limit, steep, scale, margin in zip(
            self.limits, steepness, self._scales, self.margins, strict=True
        ):
            per_unit[limit.account] = per_unit.get(limit.account, 0.0) + limit.sign * steep * scale
            # Unless the limit demands a gain, steep penalties end safely at treating no one.
            if limit.sign * limit.bound >= 0:
                per_head += steep * scale * (1 + steep / 10) * margin
        return Tilt(per_unit, float(per_head))

    def best(self) -> Trial:
        """Of equals, the one tried first, which has the lighter penalties."""
        if allowed := [trial for trial in self.trials if trial.allowed]:
            return max(allowed, key=lambda trial: self.worth(trial.rule))
        raise self._impossible()

    def _impossible(self) -> InputError:
        # The nearest that can be met: the least excess in one limit, with the others all holding.
        for at in sorted(range(len(self.limits)), key=lambda at: self.limits[at].account is SPEND):
            others = [trial for trial in self.trials if np.all(np.delete(trial.excess, at) <= 0)]
            if others:
                nearest = min(others, key=lambda trial: trial.excess[at])
                break
        else:
            nearest = min(self.trials, key=lambda trial: np.count_nonzero(trial.excess > 0))
        failed = [
            (limit, reach)
            for limit, reach in zip(self.limits, nearest.reach, strict=True)
            if limit.excess(reach) > 0
        ]
        sentences = [
            f"{_named(limit)} of {limit.bound:g} cannot be met; the nearest that can is "
            # Rounded outwards, so that it can be pasted back in.
            f"{reach + limit.sign * 1e-3 * abs(reach):.4g}."
            for limit, reach in failed
        ]
        code = "impossible_budget" if failed[0][0].account is SPEND else "impossible_guardrail"
        exploring = " Exploration counts towards it." if self.books.economics.explore else ""
        return InputError(code, " ".join(sentences) + exploring)


def _named(limit: Limit) -> str:
    if limit.account is SPEND:
        return "The budget"
    end = "max" if limit.sign > 0 else "min"
    return f"At a one-sided 95% bound, the {end} for {shown(limit.account)}"
