"""The shapes and dependencies that routes have in common."""

from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, Query, Request
from fastapi.dependencies.utils import get_flat_params
from pydantic import BaseModel, Field

from models.errors import InputError, listed
from service.auth.keys import Caller
from service.installation import Installation

Item = TypeVar("Item")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    total: int
    next_offset: int | None = Field(description="The `offset` of the next page, if there is one.")


class Note(BaseModel):
    """A warning, or the cause of a failure."""

    code: str
    detail: str


class ProblemDocument(Note):
    type: str
    title: str
    status: int


class Figure(BaseModel):
    estimate: float | None
    interval: tuple[float, float] | None = Field(description="At 95%.")
    standard_error: float | None


@dataclass
class _Paging:
    limit: Annotated[int, Query(ge=1, le=1_000)] = 100
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0


async def _installation(request: Request) -> Any:
    return request.app.state.installation


async def _caller(request: Request) -> Any:
    return request.scope["caller"]


async def refuse_unknown_query(request: Request) -> None:
    route = request.scope["route"]
    if "x-own-query" in (route.openapi_extra or {}):
        return
    known = {field.alias for field in get_flat_params(route.dependant)}
    if unknown := [name for name in request.query_params if name not in known]:
        raise InputError("invalid_request", f"Unknown query fields: {listed(unknown)}.")


Paging = Annotated[_Paging, Depends()]
Installed = Annotated[Installation, Depends(_installation)]
Calling = Annotated[Caller, Depends(_caller)]
