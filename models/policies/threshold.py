"""The model's own rule, within any limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from models.arrays import Ints
from models.policies.accounts import Books, Part, Source, Tilt
from models.policies.limits import Limit, LimitedSearch, Trial, reach_on
from models.policies.rules import Rule, Threshold

# Enough to tell apart users whose predictions differ only by the tie-break.
_BISECTIONS = 26


@dataclass(eq=False)
class BlackBox:
    """Penalties are found on the fit and select rows' predictions, from single folds' models.

    Those models' average, which predicts the report rows, and the model refitted on every row,
    which is served, are spread differently: the same penalties would break a limit or leave it
    unused. So each gets its own, at which it uses as much of every limit by held-out prediction.
    """

    books: Books
    limits: Sequence[Limit]

    @cached_property
    def _margins(self) -> list[float]:
        return [limit.margin(self.books, "development") for limit in self.limits]

    @cached_property
    def _found(self) -> Trial:
        reach = reach_on(self.books, self.limits, "development")
        search = LimitedSearch(
            self.books, self.limits, self._margins, reach, "development", "predicted"
        )
        search.run(lambda tilt: Threshold(self.books, tilt), _BISECTIONS)
        return search.best()

    @property
    def tilt(self) -> Tilt:
        return self._found.tilt if self.limits else Tilt()

    def _loads(self, rule: Rule, part: Part) -> list[float]:
        ledger, arms = self.books.ledger(part, "predicted"), rule.arms(part)
        pairs = zip(self.limits, self._margins, strict=True)
        return [ledger.mean(limit.load(ledger, margin), arms) for limit, margin in pairs]

    def _matched(self, part: Part, source: Source) -> Threshold:
        if not self.limits:
            return Threshold(self.books, Tilt(), source)
        before = self._loads(self._found.rule, "development")

        def reach(rule: Rule) -> list[float]:
            figures = zip(
                self.limits, self._found.reach, self._loads(rule, part), before, strict=True
            )
            return [reached + limit.sign * (now - then) for limit, reached, now, then in figures]

        search = LimitedSearch(self.books, self.limits, self._margins, reach, part, source)
        search.run(lambda tilt: Threshold(self.books, tilt, source), _BISECTIONS)
        matches = any(trial.allowed for trial in search.trials)
        return Threshold(self.books, search.best().tilt if matches else self.tilt, source)

    @cached_property
    def served(self) -> Threshold:
        return self._matched("all", "refitted")

    @cached_property
    def _reported(self) -> Threshold:
        return self._matched("report", "predicted")

    def arms(self, part: Part) -> Ints:
        return (self._reported if part == "report" else Threshold(self.books, self.tilt)).arms(part)
