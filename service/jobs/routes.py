import asyncio
import time
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Request
from pydantic import BaseModel, Field

from service.auth.access import forbidden
from service.database.statements import page
from service.database.tables import jobs
from service.http.conventions import Calling, Installed, Note, Page, Paging
from service.http.freshness import changes_serving
from service.jobs import queue

router = APIRouter(tags=["jobs"])
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1, max_length=255, description="A repeat gives the first job, not a new one."
    ),
]
_MAX_WAIT_SECONDS = 600


class Job(BaseModel):
    id: str
    kind: str
    status: Status
    progress: float = Field(description="From 0 to 1.")
    stage: str | None
    error: Note | None
    warnings: list[Note]
    result: dict[str, Any] | None = Field(examples=[{"model": "spring", "version": 3}])
    spec: dict[str, Any]
    attempt: int
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


@router.get("/jobs", response_model=Page[Job])
def list_jobs(paging: Paging, installation: Installed, status: Status | None = None) -> Any:
    """The jobs, newest first."""
    query = queue.LISTING.where(jobs.c.status == status) if status else queue.LISTING
    with installation.database.read() as connection:
        return page(connection, query, paging.limit, paging.offset)


@router.get("/jobs/{job_id}", response_model=Job)
async def get_job(
    job_id: str,
    request: Request,
    caller: Calling,
    installation: Installed,
    wait: Annotated[
        float, Query(ge=0, allow_inf_nan=False, description="Seconds to wait for its end.")
    ] = 0,
) -> Any:
    """A job's status, and its result once it has one."""

    def read() -> dict[str, Any]:
        with installation.database.read() as connection:
            return queue.get_job(connection, job_id)

    deadline, job = time.monotonic() + min(wait, _MAX_WAIT_SECONDS), await asyncio.to_thread(read)
    if caller.role == "features" and job["kind"] != "import_users":
        raise forbidden(caller.role)
    while (
        job["status"] in queue.ACTIVE
        and time.monotonic() < deadline
        and not await request.is_disconnected()
    ):
        await asyncio.sleep(0.05)
        job = await asyncio.to_thread(read)
    if job["status"] == "succeeded":
        await changes_serving(request)
    return job


@router.post("/jobs/{job_id}/cancel", response_model=Job)
def cancel_job(job_id: str, installation: Installed) -> Any:
    """Cancel a queued or running job. It leaves no version behind."""
    with installation.database.write() as connection:
        return queue.cancel(connection, job_id)
