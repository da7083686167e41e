"""The one family of errors, and its form as an RFC 9457 problem document."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from pydantic import ValidationError
from sqlalchemy.exc import OperationalError

from models.errors import InputError, shown
from models.scorers.nodes import ScorerError


class Problem(InputError):
    """A fault with a status other than the 422 of a plain `InputError`."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.status = status


def not_found(noun: str, name: object, advice: str = "") -> Problem:
    return Problem(404, f"unknown_{noun}", f"There is no {noun} {shown(name)}. {advice}".strip())


def invalid(faults: Sequence[Mapping[str, Any]]) -> InputError:
    """From Pydantic's list of errors."""
    sentences: dict[str, str] = {}
    for fault in faults:
        path = [part for part in fault["loc"] if part not in ("body", "query", "path", "header")]
        where = shown(".".join(map(str, path))) if path else "The body"
        if fault["type"] == "json_invalid":
            return InputError("invalid_json", f"The body is not JSON: {fault['ctx']['error']}.")
        if not path and isinstance(fault["input"], bytes):
            return Problem(415, "not_json", "Send the body with `Content-Type: application/json`.")
        if fault["type"] == "missing":
            sentences[where] = f"{where} is required."
        elif fault["type"] == "extra_forbidden":
            sentences[where] = f"{where} is not a known field."
        else:
            sentences.setdefault(where, f"{where} is {shown(fault['input'])}: {fault['msg']}.")
    return InputError("invalid_request", " ".join(list(sentences.values())[:8]))


def as_problem(error: BaseException) -> Problem:
    if isinstance(error, ValidationError):
        error = invalid(error.errors())
    if isinstance(error, Problem):
        return error
    if isinstance(error, InputError):
        return Problem(422, error.code, error.detail)
    if isinstance(error, ScorerError):
        return Problem(503, "damaged_artifact", f"{error} Restore it, or use another version.")
    if isinstance(error, OperationalError):
        return Problem(503, "database_unavailable", "The database did not answer. Try again.")
    if isinstance(error, MemoryError):
        return Problem(503, "out_of_memory", "Memory ran out. Use fewer rows or columns.")
    return Problem(500, "internal_error", f"An unexpected {type(error).__name__}; see the log.")


def document(problem: Problem) -> dict[str, Any]:
    return {
        "type": "about:blank",
        "title": HTTPStatus(problem.status).phrase,
        "status": problem.status,
        "code": problem.code,
        "detail": problem.detail,
    }
