"""Takes a request for effects or decisions in any of its forms, and returns the answer's bytes."""

import asyncio
import json
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote

import orjson
from starlette.types import Scope

from models.errors import InputError
from service.http.metrics import decisions
from service.loop.log import DecisionLog
from service.serving import answers, tables
from service.serving.answerers import Answerer, Effects, answerer
from service.serving.answers import Features
from service.serving.catalog import Catalog, Wanted
from service.serving.curves import answer_curves
from service.serving.query import read_query
from service.serving.questions import Asked, PolicyQuestion, User, read_question
from service.serving.table_bodies import read_body, write_body
from service.users.cache import UserCache

Result = TypeVar("Result")
PATHS = ("/effect", "/decide")
# A smaller body is answered in less time than a thread takes to wake.
_INLINE_BYTES = 4_096
_INLINE_OPTIONS = 500


class Desk:
    def __init__(self, catalog: Catalog, users: UserCache, log: DecisionLog) -> None:
        self.catalog, self.users, self.log = catalog, users, log

    async def _answerer(self, question: Asked) -> Answerer:
        if isinstance(question, PolicyQuestion):
            policy = await self.catalog.get(("policy", question.policy, None, None))
            return answerer(policy, question, self.log)
        wanted: Wanted = "model", question.model, question.outcome, question.learner
        return answerer(await self.catalog.get(wanted), question)

    async def _one(
        self, question: Asked, given: Features, *, text: bool, curves: bool = False
    ) -> bytes:
        answering, stored = await self._answerer(question), None
        if question.user_id is not None and not answering.served.encoder.names.issubset(given):
            stored = await self.users.one(question.user_id)
        if curves and isinstance(answering, Effects):
            return orjson.dumps(answer_curves(answering, given, stored))
        if len(answering.offer.options) > _INLINE_OPTIONS:
            answer = await asyncio.to_thread(
                answers.answer_one, answering, given, stored, text=text
            )
            return orjson.dumps(answer)
        return orjson.dumps(answers.answer_one(answering, given, stored, text=text))

    async def from_query(self, scope: Scope) -> bytes:
        fields, given = read_query(scope["query_string"])
        question = read_question(path := scope["path"], fields)
        return await self._one(question, given, text=True, curves=path == "/curve")

    async def from_json(self, path: str, body: bytes) -> bytes:
        async def run(work: Callable[[], Result]) -> Result:
            return work() if len(body) <= _INLINE_BYTES else await asyncio.to_thread(work)

        question = await run(lambda: read_question(path, _parse(body)))
        if question.rows is None:
            return await self._one(question, question.features or {}, text=False)
        answering = await self._answerer(question)
        rows = await run(lambda: answers.read_rows(answering))
        ids = (row.user_id for row in rows if isinstance(row, User) and row.user_id)
        stored = await self.users.many(ids)
        return await run(lambda: orjson.dumps(answers.answer_rows(answering, rows, stored)))

    async def from_table(
        self, scope: Scope, body: bytes, media_type: str
    ) -> tuple[bytes, dict[str, str]]:
        """The answer, and headers for what concerns all of its rows."""
        fields, _ = read_query(scope["query_string"], features=False)
        if "user_id" in fields:
            raise InputError("invalid_request", "With a table, `user_id` is one of its columns.")
        answering = await self._answerer(read_question(scope["path"], fields))

        def work() -> tuple[bytes, dict[str, str]]:
            table = read_body(body, media_type)
            answer = tables.answer_table(answering, table, self.users.read)
            if "arm" in answer.columns:
                for arm, count in answer["arm"].drop_nulls().value_counts().iter_rows():
                    decisions(answering.served.name, arm).inc(count)
            about = answering.served.heading | {"warning": tables.unused_columns(answering, table)}
            headers = {
                f"Tauserve-{name.replace('_', '-')}": quote(str(value), " ',:")
                for name, value in about.items()
                if value is not None
            }
            return write_body(answer, media_type), headers

        return await asyncio.to_thread(work)


def _parse(body: bytes) -> Any:
    try:
        return orjson.loads(body)
    except json.JSONDecodeError as error:
        detail = (
            f"The body is not JSON: {error}. (NaN and infinity are not; a missing value is null.)"
        )
        raise InputError("invalid_json", detail) from None
