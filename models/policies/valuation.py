"""What a policy is worth, from the report rows, which had no part in shaping it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from models.arrays import Ints
from models.policies.accounts import SPEND, Books, Tilt
from models.policies.limits import Limit
from models.policies.rules import Threshold

_CURVE_POINTS = 20
_CURVE_ROWS = 100_000


def valuation(books: Books, arms: Ints, black_box: Ints | None = None) -> dict[str, Any]:
    """`arms` are the policy's for the report rows, and `black_box` those of the threshold rule."""
    ledger, names = books.ledger("report", "observed"), [o.label for o in books.card.options]
    sample, gain = ledger.sample, ledger.realised(ledger.gain, arms)
    chances = np.broadcast_to(np.eye(len(names))[:, None], (len(names), len(arms), len(names)))

    def beside(other: Any) -> dict[str, Any]:
        return sample.estimate(other).as_json() | {
            "policy_lead": sample.estimate(gain - other).as_json()
        }

    eligible = np.flatnonzero(books.economics.eligible)[1:].tolist()
    baselines = {
        "no_one": beside(ledger.gain[:, 0]),
        "everyone": {names[k]: beside(ledger.gain[:, k]) for k in eligible},
    }
    if black_box is not None:
        baselines["black_box"] = beside(ledger.realised(ledger.gain, black_box))
    return {
        "value": sample.estimate(gain).as_json(),
        "baselines": baselines,
        "spend": ledger.estimate(ledger.account(SPEND), arms).as_json(),
        "effects": {
            name: ledger.estimate(ledger.account(name), arms).as_json()
            for name in books.table.outcomes
        },
        "shares": {
            name: sample.mean(ledger.realised(chances[k], arms)) for k, name in enumerate(names)
        },
        "rows": len(arms),
    }


def guardrail_checks(books: Books, limits: Sequence[Limit], arms: Ints) -> list[dict[str, Any]]:
    """Each guardrail again on the report rows, whose bound is wider for there being fewer."""
    ledger, checks = books.ledger("report", "observed"), []
    for limit in limits:
        if limit.account is not SPEND:
            effect = ledger.estimate(ledger.account(limit.account), arms)
            checks.append(
                {
                    "outcome": limit.account,
                    "max" if limit.sign > 0 else "min": limit.bound,
                    "effect": effect.as_json(),
                    "bound": limit.reach(books, "report", arms),
                    "contradicted": limit.excess(effect.interval(0.9)[limit.sign < 0]) > 0,
                }
            )
    return checks


def spend_curve(books: Books) -> list[dict[str, Any]]:
    """The black box's gain as its budget grows: users are ranked by prediction, valued by score."""
    predicted, observed = (books.ledger("report", source) for source in ("predicted", "observed"))
    spend = predicted.account(SPEND)[:_CURVE_ROWS]
    paid = (spend > 0) & books.economics.eligible
    returns = np.divide(
        predicted.gain[:_CURVE_ROWS], spend, out=np.zeros(spend.shape), where=paid
    ).max(axis=1)
    if not returns.any():
        return []
    # A user's first paid arm is taken up once the penalty on spend falls below its return.
    penalties = np.unique(
        [0.0, *np.quantile(returns[returns > 0], np.linspace(0, 1, _CURVE_POINTS)[1:])]
    )
    points = []
    for penalty in penalties[::-1].tolist():
        arms = Threshold(books, Tilt({SPEND: penalty})).arms("report")
        points.append(
            {
                "spend": observed.estimate(observed.account(SPEND), arms).value,
                "value": observed.estimate(observed.gain, arms).as_json(),
            }
        )
    return points
