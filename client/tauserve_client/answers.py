"""The answers that programs act on. Reports and listings stay as the API's JSON."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tauserve_client.errors import TauserveError

Json = dict[str, Any]


@dataclass(frozen=True)
class Note:
    """A warning."""

    code: str
    detail: str


@dataclass(frozen=True, kw_only=True)
class _Answer:
    warnings: tuple[Note, ...] = ()

    @classmethod
    def read(cls, answer: Mapping[str, Any]) -> Self:
        """A later server may add fields, which are ignored."""
        known = {name: answer[name] for name in answer.keys() & cls.__dataclass_fields__.keys()}
        if notes := known.pop("warnings", None):
            known["warnings"] = tuple(Note(note["code"], note["detail"]) for note in notes)
        return cls(**known)


@dataclass(frozen=True, kw_only=True)
class Effects(_Answer):
    model: str
    version: int
    outcome: str
    effects: dict[str, float]
    intervals: dict[str, list[float | None]] = field(default_factory=dict)
    # The combinations among `effects` that training never saw.
    unseen: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Decision(_Answer):
    """For a fallback, make one yourself: `Decision(treat=False, arm="holdout")`."""

    treat: bool
    arm: str
    gain: float | None = None
    dose: float | None = None
    effects: dict[str, float] = field(default_factory=dict)
    # With a dose: the one that each of `effects` is at.
    doses: dict[str, float] = field(default_factory=dict)
    unseen: list[str] = field(default_factory=list)
    model: str | None = None
    version: int | None = None
    outcome: str | None = None
    policy: str | None = None
    policy_version: int | None = None
    decision_id: str | None = None
    probability: float | None = None
    # Why the server's decision could not be had.
    failure: TauserveError | None = None

    @property
    def fell_back(self) -> bool:
        return self.failure is not None

    def __bool__(self) -> bool:
        raise TypeError("A decision is neither true nor false. Test its `treat`.")


@dataclass(frozen=True, kw_only=True)
class Job(_Answer):
    id: str
    kind: str
    status: str
    progress: float
    stage: str | None
    error: Json | None
    result: Json | None

    @property
    def has_ended(self) -> bool:
        return self.status not in ("queued", "running")


def print_progress(job: Job) -> None:
    """For `progress=`: keeps one line of standard error up to date."""
    line = f"{job.kind}: {job.progress:.0%}, {job.stage or job.status}"
    print(f"\r{line:<79}", end="\n" * job.has_ended, file=sys.stderr, flush=True)
