from datetime import datetime
from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import BaseModel, Field

from service.http.conventions import Figure, Installed, Note
from service.jobs import queue
from service.jobs.routes import IdempotencyKey, Job
from service.policies.exports import Dialect, as_sql, as_text
from service.policies.specs import PolicySpec, PreviewSpec, SegmentsSpec
from service.policies.work import PolicyRequest, explained
from service.registry import store
from service.registry.references import Reference
from service.registry.routes import Number

router = APIRouter(tags=["policies"])


class PolicyReport(BaseModel):
    model: str
    model_version: int
    method: str = Field(description="With `auto`, the one that was chosen.")
    tried: list[dict[str, Any]] = []
    value: Figure = Field(description="The gain per user over treating no one.")
    baselines: dict[str, Any]
    spend: Figure
    effects: dict[str, Figure]
    shares: dict[str, float]
    rows: int = Field(description="The report rows that the figures come from.")
    rules: list[dict[str, Any]]
    guardrails: list[dict[str, Any]]
    spend_curve: list[dict[str, Any]]
    warnings: list[Note]


class PolicyVersion(PolicyReport):
    name: str
    version: int
    aliases: list[str]
    job: str
    created_at: datetime
    spec: dict[str, Any]


@router.post("/segments", status_code=202, response_model=Job)
def find_segments(
    spec: SegmentsSpec, installation: Installed, idempotency_key: IdempotencyKey = None
) -> Any:
    """Explain a model as a few segments for each arm. They are the job's result."""
    return queue.submit(
        installation.database,
        "segments",
        spec.model_dump(),
        idempotency_key,
        lambda: explained(installation, spec),
    )


@router.post("/policies", status_code=202, response_model=Job)
def make_policy(
    spec: PolicySpec, installation: Installed, idempotency_key: IdempotencyKey = None
) -> Any:
    """Make a new version of a policy. A limit that cannot be met fails the job."""
    return queue.submit(
        installation.database,
        "policy",
        spec.model_dump(),
        idempotency_key,
        lambda: PolicyRequest(installation, spec),
    )


@router.post("/policies/preview", response_model=PolicyReport)
def preview_policy(spec: PreviewSpec, installation: Installed) -> Any:
    """What `POST /policies` would make, at once and without storing it."""
    return PolicyRequest(installation, spec).find().report


@router.get("/policies/{name}/versions/{version}", response_model=PolicyVersion)
def get_policy(name: str, version: Number, installation: Installed) -> Any:
    """A policy's terms, its rules, and its value on held-out rows."""
    with installation.database.read() as connection:
        return store.version_details(connection, Reference("policy", name, version))


@router.get(
    "/policies/{name}/versions/{version}/export", responses={200: {"content": {"text/plain": {}}}}
)
def export_policy(
    name: str,
    version: Number,
    installation: Installed,
    format: Literal["text", "json", "sql"] = "text",
    dialect: Dialect = "postgresql",
) -> Response:
    """The rules in words, as JSON, or as a SQL `CASE` over the features' columns."""
    details = get_policy(name, version, installation)
    if format == "json":
        return JSONResponse({key: details[key] for key in ("name", "version", "explore", "rules")})
    text = as_sql(details, dialect) if format == "sql" else as_text(details)
    return PlainTextResponse(text, headers={"X-Content-Type-Options": "nosniff"})
