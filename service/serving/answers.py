"""From users' features to answers. Every route passes through here, so all give the same one."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import ValidationError

from models.arrays import Floats
from models.errors import InputError, Notice
from service.errors import as_problem
from service.http.metrics import decisions
from service.serving.answerers import Answerer, Scored
from service.serving.offer import unseen_notice
from service.serving.questions import Prices, User
from service.serving.recording import log_decisions
from service.users.store import unknown_user

Features = Mapping[str, Any]
Row = User | InputError
NO_FEATURES: Features = {}
# Past this, an effect times a price could overflow.
LARGEST_EFFECT = 1e290
_OWN_TERMS = frozenset({*Prices.model_fields, "dose"})


def out_of_range() -> InputError:
    return InputError("out_of_range", "A feature is so large that the effect overflows.")


def user_required() -> InputError:
    return InputError("user_required", "This policy explores, so it needs a `user_id` to draw by.")


def encode_user(
    answerer: Answerer, user_id: str | None, given: Features, stored: Features | None, text: bool
) -> tuple[list[float], list[Notice]]:
    encoder = answerer.served.encoder
    if user_id is None and answerer.needs_user:
        raise user_required()
    if user_id is not None and stored is None and not encoder.names.issubset(given):
        raise unknown_user(user_id)
    return encoder.encode(given, stored or NO_FEATURES, text=text)


def shown_columns(answerer: Answerer) -> list[tuple[int, str]]:
    place = answerer.offer.place
    return [(place[arm] - 1, arm) for arm in answerer.shown_arms()]


def _results(answerer: Answerer, scored: Scored) -> Iterator[dict[str, Any] | InputError]:
    offer, shown = answerer.offer, shown_columns(answerer)
    parts = scored.option, scored.gain, scored.doses
    chosen, gain, doses = (None if part is None else part.tolist() for part in parts)
    unseen = [arm for _, arm in shown if arm in offer.unseen] if offer.unseen else None
    ends = scored.intervals and np.stack(scored.intervals, axis=-1).tolist()
    for row, effects in enumerate(scored.effects.tolist()):
        if not sum(map(abs, effects)) < LARGEST_EFFECT:
            yield out_of_range()
            continue
        result: dict[str, Any] = {"effects": {arm: effects[k] for k, arm in shown}}
        if ends:
            result["intervals"] = {arm: ends[row][k] for k, arm in shown}
        if chosen and gain:
            result["treat"], result["arm"] = chosen[row] > 0, offer.options[chosen[row]].arm
            result["gain"] = gain[row] if gain[row] > -math.inf else None
            if doses:
                result["dose"] = float(offer.dose_of_option[chosen[row]])
                result["doses"] = {arm: doses[row][k] for k, arm in shown}
        if unseen:
            result["unseen"] = unseen
            if relied_on := [result["arm"]] * (result["arm"] in offer.unseen) if chosen else unseen:
                result["warnings"] = [unseen_notice(relied_on)]
        if chosen and scored.decision_id and scored.chances is not None:
            result["decision_id"] = scored.decision_id[row]
            result["probability"] = scored.chances.item(row, chosen[row])
        yield result


def answer_one(
    answerer: Answerer, given: Features, stored: Features | None, *, text: bool
) -> dict[str, Any]:
    user_id = answerer.question.user_id
    row, notices = encode_user(answerer, user_id, given, stored, text)
    x, users = np.array([row]), [user_id]
    (result,) = _results(answerer, scored := answerer.score(x, [answerer.terms({})], users))
    if isinstance(result, InputError):
        raise result
    if scored.decision_id:
        log_decisions(
            answerer, x, users, scored, {0: {**(stored or {}), **given}} if notices else {}
        )
    if "arm" in result:
        decisions(answerer.served.name, result["arm"]).inc()
    if notices:
        result["warnings"] = notices + result.get("warnings", [])
    return answerer.served.heading | result


@dataclass
class Batch:
    """Encoded rows. One with an error holds anything, and its scores are ignored."""

    x: Floats
    users: Sequence[str | None]
    terms: list[list[float]]  # for each row, or one for all
    errors: dict[int, InputError] = field(default_factory=dict)
    notices: dict[int, list[Notice]] = field(default_factory=dict)
    # For the log: the features as given, of the rows that were encoded with a warning.
    altered: dict[int, Features] = field(default_factory=dict)


def read_rows(answerer: Answerer) -> list[Row]:
    def read(row: object) -> Row:
        try:
            return answerer.row_type.model_validate(row)
        except ValidationError as error:
            return as_problem(error)

    question = answerer.question
    if question.user_id is not None or question.features is not None:
        raise InputError("invalid_request", "With `rows`, put `user_id` and `features` in each.")
    return [read(row) for row in question.rows or ()]


def _own_terms(row: Row) -> dict[str, Any]:
    given = () if isinstance(row, InputError) else _OWN_TERMS.intersection(row.model_fields_set)
    return {name: value for name in given if (value := getattr(row, name)) is not None}


def _usual_terms(answerer: Answerer, rows: Sequence[Row]) -> list[float] | None:
    """The request's terms, if they are whole. A fault that no row could mend fails it."""
    try:
        return answerer.terms({})
    except InputError as error:
        if error.code.endswith("_required") and any(map(_own_terms, rows)):
            return None
        raise


def encode_rows(answerer: Answerer, rows: Sequence[Row], stored: Mapping[str, Features]) -> Batch:
    usual = _usual_terms(answerer, rows)
    filler = answerer.no_terms() if usual is None else usual
    x = np.zeros((len(rows), len(answerer.served.encoder.features)))
    users = [None if isinstance(row, InputError) else row.user_id for row in rows]
    batch = Batch(x, users, [filler] * max(len(rows), 1))
    for at, row in enumerate(rows):
        try:
            if isinstance(row, InputError):
                raise row
            given, known = row.features or NO_FEATURES, stored.get(row.user_id or "")
            x[at], notices = encode_user(answerer, row.user_id, given, known, False)
            if notices:
                batch.notices[at], batch.altered[at] = notices, {**(known or {}), **given}
            if (own := _own_terms(row)) or usual is None:
                batch.terms[at] = answerer.terms(own)
        except InputError as error:
            batch.errors[at] = error
    return batch


def answer_rows(
    answerer: Answerer, rows: Sequence[Row], stored: Mapping[str, Features]
) -> dict[str, Any]:
    batch, answers = encode_rows(answerer, rows, stored), []
    scored = answerer.score(batch.x, batch.terms, batch.users)
    for at, result in enumerate(_results(answerer, scored)):
        result = batch.errors.get(at, result)
        if isinstance(result, InputError):
            batch.errors[at] = result
            result = {"error": {"code": result.code, "detail": result.detail}}
        elif at in batch.notices:
            result["warnings"] = batch.notices[at] + result.get("warnings", [])
        answers.append(result)
    log_decisions(answerer, batch.x, batch.users, scored, batch.altered, batch.errors)
    for arm, count in Counter(answer["arm"] for answer in answers if "arm" in answer).items():
        decisions(answerer.served.name, arm).inc(count)
    return answerer.served.heading | {"results": answers}
