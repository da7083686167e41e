"""A leaf's bins as conditions on the user's own columns, and those as words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from models.arrays import Mask
from models.encoding.features import Feature
from models.scorers.nodes import MISSING_CODE
from models.trees.bins import Bins
from models.trees.branches import Box

Condition = dict[str, Any]


def conditions_of(box: Box, bins: Bins, features: Sequence[Feature]) -> list[Condition] | None:
    """None if no user can be in the box.

    `missing` says whether a missing value meets the condition, and so does an unseen category.
    """
    found = []
    for j, allowed in box.items():
        present = allowed[: bins.sizes[j]]
        missing = bool(allowed[_bin_of_missing(j, bins, features[j])])
        if not present.any() and not missing:
            return None
        if not (present.all() and missing):
            about = {"feature": features[j].name, "type": features[j].type, "missing": missing}
            about["had_missing"] = features[j].fill is None
            found.append(about | _values(present, j, bins, features[j]))
    return found


def _bin_of_missing(j: int, bins: Bins, feature: Feature) -> int:
    """Where training had no gaps, the encoder puts in a typical value before any tree sees it."""
    if feature.fill is None:
        return MISSING_CODE
    return int(
        feature.fill if bins.categorical[j] else np.searchsorted(bins.edges[j], feature.fill)
    )


def _values(present: Mask, j: int, bins: Bins, feature: Feature) -> Condition:
    if feature.type == "category":
        names = np.array(feature.categories, object)
        return {"in": names[present].tolist(), "not_in": names[~present].tolist()}
    if feature.type == "boolean":
        return {
            "in": [
                value for value in (False, True) if present[np.searchsorted(bins.edges[j], value)]
            ]
        }
    if not present.any():
        return {"in": []}
    first, last = np.flatnonzero(present)[[0, -1]]
    above = float(bins.edges[j, first - 1]) if first else None
    up_to = float(bins.edges[j, last]) if last < len(present) - 1 else None
    return {"above": feature.written(above), "up_to": feature.written(up_to)}


def _number(value: object) -> str:
    return (
        repr(value).removesuffix(".0")
        if isinstance(value, float)
        else str(value).removesuffix("+00:00").removesuffix("T00:00:00")
    )


def _one_of(name: str, values: Sequence[object], *, negated: bool = False) -> str:
    if len(values) == 1:
        return f"{name} is {'not ' * negated}{values[0]}"
    return f"{name} is {'none' if negated else 'one'} of {{{' | '.join(map(str, values))}}}"


def _range(name: str, above: object, up_to: object) -> str:
    if above is None:
        return f"{name} is not missing" if up_to is None else f"{name} ≤ {_number(up_to)}"
    return (
        f"{name} > {_number(above)}"
        if up_to is None
        else f"{_number(above)} < {name} ≤ {_number(up_to)}"
    )


def _phrase(condition: Condition) -> str:
    """Missing values are mentioned only for a feature that had some in training."""
    name, inside = condition["feature"], condition.get("in")
    if inside == []:
        return f"{name} is missing"
    if inside is None:
        text = _range(name, condition["above"], condition["up_to"])
    elif condition["type"] == "boolean":
        text = _one_of(name, [str(value).lower() for value in inside])
    elif not condition["not_in"]:
        text = f"{name} is not missing"
    elif condition["missing"] and len(condition["not_in"]) < len(inside):
        text = _one_of(name, condition["not_in"], negated=True)
    else:
        text = _one_of(name, inside)
    return f"{text} (or is missing)" if condition["missing"] and condition["had_missing"] else text


def in_words(conditions: Sequence[Condition]) -> str:
    return " and ".join(map(_phrase, conditions)) or "everyone"
