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
from service.serving import answers, tables
from service.serving.answers import Asked, Features
from service.serving.catalog import Catalog
from service.serving.query import read_query
from service.serving.questions import DecideQuestion, EffectQuestion, User
from service.serving.served import ServedModel
from service.users.cache import UserCache

Result = TypeVar("Result")
QUESTIONS: dict[str, type[Asked]] = {"/effect": EffectQuestion, "/decide": DecideQuestion}
# A smaller body is answered in less time than a thread takes to wake.
_INLINE_BYTES = 4_096


class Desk:
    def __init__(self, catalog: Catalog, users: UserCache) -> None:
        self.catalog, self.users = catalog, users

    async def _model(self, question: Asked) -> ServedModel:
        return await self.catalog.get((question.model, question.outcome, question.learner))

    async def _one(self, question: Asked, given: Features, *, text: bool) -> bytes:
        model = await self._model(question)
        stored = None
        if question.user_id is not None and not model.encoder.names.issubset(given):
            stored = await self.users.one(question.user_id)
        return orjson.dumps(answers.answer_one(model, question, given, stored, text=text))

    async def from_query(self, scope: Scope) -> bytes:
        fields, given = read_query(scope["query_string"])
        return await self._one(QUESTIONS[scope["path"]].model_validate(fields), given, text=True)

    async def from_json(self, path: str, body: bytes) -> bytes:
        async def run(work: Callable[[], Result]) -> Result:
            return work() if len(body) <= _INLINE_BYTES else await asyncio.to_thread(work)

        question = await run(lambda: QUESTIONS[path].model_validate(_parse(body)))
        if question.rows is None:
            return await self._one(question, question.features or {}, text=False)
        model, rows = await self._model(question), await run(lambda: answers.read_rows(question))
        stored = await self.users.many(
            row.user_id for row in rows if isinstance(row, User) and row.user_id
        )
        return await run(lambda: orjson.dumps(answers.answer_rows(model, question, rows, stored)))

    async def from_table(
        self, scope: Scope, body: bytes, media_type: str
    ) -> tuple[bytes, dict[str, str]]:
        """The answer, and headers for what concerns all of its rows."""
        question = QUESTIONS[scope["path"]].model_validate(
            read_query(scope["query_string"], features=False)[0]
        )
        if question.user_id is not None:
            raise InputError("invalid_request", "With a table, `user_id` is one of its columns.")
        model = await self._model(question)

        def work() -> tuple[bytes, dict[str, str]]:
            table = tables.read_body(body, media_type)
            answer = tables.answer_table(model, question, table, self.users.read)
            if "arm" in answer.columns:
                for arm, count in answer["arm"].drop_nulls().value_counts().iter_rows():
                    decisions(model.name, arm).inc(count)
            about = model.heading | {"warning": tables.unused_columns(model, table)}
            headers = {
                f"Tauserve-{k}": quote(str(v), " ',:") for k, v in about.items() if v is not None
            }
            return tables.write_body(answer, media_type), headers

        return await asyncio.to_thread(work)


def _parse(body: bytes) -> Any:
    try:
        return orjson.loads(body)
    except json.JSONDecodeError as error:
        detail = (
            f"The body is not JSON: {error}. (NaN and infinity are not; a missing value is null.)"
        )
        raise InputError("invalid_json", detail) from None
