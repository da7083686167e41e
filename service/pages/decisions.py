"""One user's decision, and why. It is a what-if: it is neither logged nor counted."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from fastapi import Request, Response

from service.pages.rendering import OWN_QUERY, page_router, render
from service.pages.subjects import Model, Policy, Version
from service.pages.trees import rule_met
from service.serving import answers
from service.serving.answerers import Answerer, answerer
from service.serving.desk import Desk
from service.serving.query import read_query
from service.serving.questions import PolicyQuestion, read_question
from service.serving.served import ServedPolicy
from service.users.store import unknown_user

router = page_router("/ui")
_SHOWN_INFLUENCES = 6


@router.get("/models/{name}/{version}/user")
def ask_model(model: Model, request: Request) -> Response:
    return render(request, "user", subject=model, model=model)


@router.get("/policies/{name}/{version}/user")
def ask_policy(policy: Policy, request: Request) -> Response:
    return render(request, "user", subject=policy, model=policy["source"])


@router.get("/models/{name}/{version}/decision", openapi_extra=OWN_QUERY)
async def explain_model(model: Model, request: Request) -> Response:
    return render(request, "parts/decision", model=model, **await _explained(request, model))


@router.get("/policies/{name}/{version}/decision", openapi_extra=OWN_QUERY)
async def explain_policy(policy: Policy, request: Request) -> Response:
    explanation = await _explained(request, policy)
    return render(request, "parts/decision", model=policy["source"], **explanation)


async def _answerer(desk: Desk, subject: Version, fields: dict[str, Any]) -> Answerer:
    question = read_question("/decide", fields | {subject["kind"]: subject["reference"]})
    if not isinstance(question, PolicyQuestion):
        wanted = question.model, question.outcome, question.learner
        return answerer(await desk.catalog.get(("model", *wanted)), question)
    served = copy.copy(await desk.catalog.get(("policy", question.policy, None, None)))
    assert isinstance(served, ServedPolicy)
    # The page explains the policy's own choice, and a random draw has no reason.
    served.card = replace(served.card, explore=0.0)
    return answerer(served, question)


async def _explained(request: Request, subject: Version) -> dict[str, Any]:
    """The query is that of `GET /decide`, but with no stored user an absent feature is missing."""
    desk: Desk = request.app.state.desk
    fields, given = read_query(request.scope["query_string"])
    answering = await _answerer(desk, subject, fields)
    encoder, user_id = answering.served.encoder, answering.question.user_id
    stored = answers.NO_FEATURES if user_id is None else await desk.users.one(user_id)
    if stored is None:
        raise unknown_user(str(user_id))
    if user_id is None:
        given = dict.fromkeys(encoder.names, "") | given
    row, notices = encoder.encode(given, stored, text=True)
    # The user, then the user with each feature unknown in turn.
    x = np.tile(row, (len(row) + 1, 1))
    np.fill_diagonal(x[1:], [np.nan if f.fill is None else f.fill for f in encoder.features])
    scored = answering.score(x, [answering.terms({})], [user_id] * len(x))
    assert scored.arm is not None
    assert scored.gain is not None
    if not np.abs(scored.effects).sum() < answers.LARGEST_EFFECT:
        raise answers.out_of_range()
    arms, known = answering.served.arms, {**stored, **given}
    influences = [
        {"feature": feature.name, "value": known[feature.name], "estimate": shift, "interval": None}
        for feature, gain in zip(encoder.features, scored.gain[1:].tolist(), strict=True)
        if abs(shift := float(scored.gain[0]) - gain) > 1e-9
    ]
    return {
        "subject": subject,
        "question": answering.question,
        "outcome": answering.served.heading["outcome"],
        "treat": bool(scored.arm[0]),
        "arm": arms[scored.arm[0]],
        "gain": float(scored.gain[0]) if np.isfinite(scored.gain[0]) else None,
        "effects": dict(zip(arms[1:], scored.effects[0].tolist(), strict=True)),
        "gains": _gains(answering, x[:1]) if subject["kind"] == "model" else {},
        "rule": rule_met(subject.get("rules", ()), encoder.features, row),
        "influences": sorted(influences, key=lambda i: -abs(i["estimate"]))[:_SHOWN_INFLUENCES],
        "notices": notices,
    }


def _gains(answering: Answerer, user: Any) -> dict[str, float]:
    """Each treated arm's gain: the decision's, were that arm the only one."""
    arms = answering.served.arms[1:]
    terms = [answering.terms({"arms": [arm]}) for arm in arms]
    gains = answering.score(np.repeat(user, len(arms), 0), terms, [None] * len(arms)).gain
    assert gains is not None
    return dict(zip(arms, gains.tolist(), strict=True))
