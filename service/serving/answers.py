"""From users' features to answers. Every route passes through here, so all give the same one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import ValidationError

from models.arrays import Floats
from models.errors import InputError, Notice
from service.errors import as_problem
from service.http.metrics import decisions
from service.serving.questions import DecideQuestion, EffectQuestion, PricedUser, Prices, User
from service.serving.served import Scored, ServedModel
from service.serving.terms import chosen_arms, terms_of
from service.users.store import unknown_user

Asked = EffectQuestion | DecideQuestion
Features = Mapping[str, Any]
NO_FEATURES: Features = {}
OUT_OF_RANGE = InputError(
    "out_of_range", "A feature is so large that the effect overflows. Check its units."
)


def encode_user(
    model: ServedModel,
    user_id: str | None,
    given: Features,
    stored: Features | None,
    *,
    text: bool = False,
) -> tuple[list[float], list[Notice]]:
    if user_id is not None and stored is None and not model.encoder.names.issubset(given):
        raise unknown_user(user_id)
    return model.encoder.encode(given, stored or NO_FEATURES, text=text)


def score(
    model: ServedModel, question: Asked, x: Floats, terms: Sequence[list[float]] = ()
) -> Scored:
    """`terms` has a row for each user, if they differ from the question's."""
    if isinstance(question, EffectQuestion):
        return model.effects(x, question.interval)
    terms = terms or [terms_of(question, model.arms)]
    return model.decisions(
        x, np.array(terms), redeemed=any(any(row[len(model.arms) :]) for row in terms)
    )


def answered_arms(model: ServedModel, question: Asked) -> list[tuple[int, str]]:
    """The arms whose effects are shown, each with its column."""
    shown = chosen_arms(question.arms if isinstance(question, EffectQuestion) else None, model.arms)
    return [(k, arm) for k, arm in enumerate(model.arms[1:]) if arm in shown]


def results(
    model: ServedModel, question: Asked, scored: Scored
) -> Iterator[dict[str, Any] | InputError]:
    arms = answered_arms(model, question)
    best = gain = low = high = None
    if scored.best is not None and scored.gain is not None:
        best, gain = scored.best.tolist(), scored.gain.tolist()
    if scored.low is not None and scored.high is not None:
        low, high = scored.low.tolist(), scored.high.tolist()
    for row, effects in enumerate(scored.effects.tolist()):
        if not math.isfinite(1e16 * sum(effects)):
            yield OUT_OF_RANGE
            continue
        result: dict[str, Any] = {"effects": {arm: effects[k] for k, arm in arms}}
        if low and high:
            result["intervals"] = {arm: [low[row][k], high[row][k]] for k, arm in arms}
        if best and gain:
            result["treat"] = treat = gain[row] > 0
            result["arm"] = model.arms[best[row] if treat else 0]
            result["gain"] = gain[row] if best[row] else None
        yield result


def answer_one(
    model: ServedModel, question: Asked, given: Features, stored: Features | None, *, text: bool
) -> dict[str, Any]:
    row, notices = encode_user(model, question.user_id, given, stored, text=text)
    (result,) = results(model, question, score(model, question, np.array([row])))
    if isinstance(result, InputError):
        raise InputError(result.code, result.detail)
    if "arm" in result:
        decisions(model.name, result["arm"]).inc()
    if notices:
        result["warnings"] = notices
    return model.heading | result


@dataclass
class Batch:
    """Encoded rows. One with an error holds zeros, and its scores are ignored."""

    x: Floats
    errors: dict[int, InputError] = field(default_factory=dict)
    notices: dict[int, list[Notice]] = field(default_factory=dict)
    terms: list[list[float]] = field(default_factory=list)


def read_rows(question: Asked) -> list[User | InputError]:
    def read(row: object) -> User | InputError:
        try:
            return (PricedUser if isinstance(question, DecideQuestion) else User).model_validate(
                row
            )
        except ValidationError as error:
            return as_problem(error)

    if question.user_id is not None or question.features is not None:
        raise InputError(
            "invalid_request", "With `rows`, put `user_id` and `features` in each row."
        )
    return [read(row) for row in question.rows or ()]


def encode_rows(
    model: ServedModel,
    question: Asked,
    rows: Sequence[User | InputError],
    stored: Mapping[str, Features],
) -> Batch:
    batch = Batch(np.zeros((len(rows), len(model.encoder.features))))
    blank = [0.0] * (2 * len(model.arms) - 1)
    usual = _usual_terms(model, question, rows) if isinstance(question, DecideQuestion) else None
    for at, row in enumerate(rows):
        terms = blank
        try:
            if isinstance(row, InputError):
                raise row
            user_id = row.user_id
            batch.x[at], notices = encode_user(
                model, user_id, row.features or NO_FEATURES, stored.get(user_id or "")
            )
            if notices:
                batch.notices[at] = notices
            if isinstance(question, DecideQuestion):
                own = _own_prices(row)
                terms = (
                    usual
                    if usual and not own
                    else terms_of(question.model_copy(update=own), model.arms)
                )
        except InputError as error:
            batch.errors[at] = error
        batch.terms.append(terms)
    return batch


def _own_prices(row: User | InputError) -> dict[str, Any]:
    if not isinstance(row, PricedUser):
        return {}
    given = row.model_fields_set.intersection(Prices.model_fields)
    return {name: value for name in given if (value := getattr(row, name)) is not None}


def _usual_terms(
    model: ServedModel, question: DecideQuestion, rows: Sequence[User | InputError]
) -> list[float] | None:
    """The request's terms, if they are whole. A fault that no row could mend fails it."""
    try:
        return terms_of(question, model.arms)
    except InputError as error:
        if error.code.endswith("_required") and any(map(_own_prices, rows)):
            return None
        raise


def answer_rows(
    model: ServedModel,
    question: Asked,
    rows: Sequence[User | InputError],
    stored: Mapping[str, Features],
) -> dict[str, Any]:
    batch = encode_rows(model, question, rows, stored)
    answers, chosen = [], dict.fromkeys(model.arms, 0)
    terms = batch.terms or [[0.0] * (2 * len(model.arms) - 1)]
    for at, result in enumerate(results(model, question, score(model, question, batch.x, terms))):
        result = batch.errors.get(at, result)
        if isinstance(result, InputError):
            result = {"error": {"code": result.code, "detail": result.detail}}
        elif at in batch.notices:
            result["warnings"] = batch.notices[at]
        if "arm" in result:
            chosen[result["arm"]] += 1
        answers.append(result)
    for arm, count in chosen.items():
        if count:
            decisions(model.name, arm).inc(count)
    return model.heading | {"results": answers}
