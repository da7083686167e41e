"""Prices and costs, checked against a model's arms and laid out for the decision rule."""

from collections.abc import Mapping, Sequence

from models.decision import INELIGIBLE
from models.encoding.values import label
from models.errors import InputError, listed, shown
from service.serving.questions import Costs, Prices


def _known(name: str, arms: Sequence[str], field: str) -> str:
    if name in arms or (name := label(name)) in arms:
        return name
    raise InputError(
        "unknown_arm", f"`{field}` names the arm {shown(name)}; the model has {listed(arms, 50)}."
    )


def chosen_arms(wanted: Sequence[str] | None, arms: Sequence[str]) -> Sequence[str]:
    """The treated arms among those named. Names may be joined by commas, as in a query."""
    if wanted is None:
        return arms[1:]
    names = (name for entry in wanted for name in ([entry] if entry in arms else entry.split(",")))
    named = {_known(name, arms, "arms") for name in names}
    return [arm for arm in arms[1:] if arm in named]


def _by_arm(
    given: float | Mapping[str, float], arms: Sequence[str], field: str
) -> Mapping[str, float]:
    if not isinstance(given, Mapping):
        return dict.fromkeys(arms[1:], given)
    amounts = {_known(name, arms, field): amount for name, amount in given.items()}
    if amounts.get(arms[0]):
        raise InputError(
            "control_has_cost",
            f"`{field}` is over that of the control {shown(arms[0])}: leave it out.",
        )
    return amounts


def require(field: str) -> InputError:
    meaning = {
        "price": "the worth of one unit of the outcome (1 for money)",
        "cost": "what treating one user costs",
    }
    return InputError(f"{field}_required", f"`{field}` has no default. Give {meaning[field]}.")


def costs_of(costs: Costs, arms: Sequence[str]) -> tuple[list[float], list[float]]:
    """Each treated arm's cost, which is INELIGIBLE if it is that, and its redemption cost."""
    treated = len(arms) - 1
    if costs.cost is None:
        raise require("cost")
    if isinstance(costs.cost, float) and costs.arms is None and costs.redemption_cost is None:
        return [costs.cost] * treated, [0.0] * treated
    eligible, cost = chosen_arms(costs.arms, arms), _by_arm(costs.cost, arms, "cost")
    redemption = _by_arm(costs.redemption_cost or 0.0, arms, "redemption_cost")
    if unpriced := [arm for arm in eligible if arm not in cost]:
        detail = (
            f"`cost` lacks the arms {listed(unpriced)}. Price them, or leave them out of `arms`."
        )
        raise InputError("cost_required", detail)
    fixed = [cost[arm] if arm in eligible else INELIGIBLE for arm in arms[1:]]
    return fixed, [redemption.get(arm, 0.0) for arm in arms[1:]]


def terms_of(prices: Prices, arms: Sequence[str]) -> list[float]:
    if prices.price is None:
        raise require("price")
    fixed, redemption = costs_of(prices, arms)
    return [prices.price, *fixed, *redemption]
