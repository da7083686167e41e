"""Carries a function to a Dask worker and its results back, as if both were in one process.

Scorers and outcomes compare by identity: a part that two learners share is blended, counted and
stored once. So a result refers to the sender's own objects, and does not bring copies of them.
These pickles pass only between our processes and are never stored.
"""

import dataclasses
import io
import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import cloudpickle
import numpy as np
from distributed import get_worker
from threadpoolctl import threadpool_limits

from models.regression.task import Deadline
from models.threads import MapError


def _has_identity(value: object) -> bool:
    kind = type(value)
    is_ours = kind.__module__.startswith("models.") and dataclasses.is_dataclass(kind)
    return kind is np.ndarray or (is_ours and kind.__eq__ is object.__eq__)


def _dump(value: object, reference: Callable[[object], object]) -> tuple[io.BytesIO, Any]:
    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> object:
            return reference(value)

    pickler = Pickler(file := io.BytesIO())
    pickler.dump(value)
    return file, pickler


def _loader(content: bytes, resolve: Callable[[Any], object]) -> pickle.Unpickler:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: Any) -> object:
            return resolve(reference)

    return Unpickler(io.BytesIO(content))


@dataclass(frozen=True)
class _WatchedDeadline(Deadline):
    """Dask cannot stop a task that has started, so a fit stops when it looks at the time."""

    check: Callable[[], None] = lambda: None

    @property
    def passed(self) -> bool:
        self.check()
        return super().passed


class Parcel:
    """Sent to each worker once, and opened there once for all of its tasks."""

    def __init__(self, content: bytes, release: str) -> None:
        self._content, self._release = content, release
        self._opening = threading.Lock()
        self._opened: tuple[Callable[[Any], Any], dict[int, int], list[object]] | None = None
        self._running: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (self._content, self._release)

    def __sizeof__(self) -> int:
        return len(self._content)

    def run(self, item: object, key: str) -> bytes:
        self._worker = get_worker()
        self._running.add(key)
        try:
            function, places, _ = self._open()
            return _dump(function(item), lambda value: places.get(id(value)))[0].getvalue()
        finally:
            self._running.discard(key)

    def stop_if_unwanted(self) -> None:
        tasks = self._worker.state.tasks
        if all(key not in tasks or tasks[key].state == "cancelled" for key in [*self._running]):
            raise MapError("The job that wanted this task has ended.")

    def _open(self) -> tuple[Callable[[Any], Any], dict[int, int], list[object]]:
        with self._opening:
            if self._opened is None:
                if (ours := version("tauserve")) != self._release:
                    raise MapError(f"A worker has tauserve {ours}, and the job {self._release}.")
                loader = _loader(
                    self._content, lambda at: _WatchedDeadline(at, self.stop_if_unwanted)
                )
                function, shared = loader.load(), loader.load()
                self._opened = function, {id(one): at for at, one in enumerate(shared)}, shared
                # As in a local run, where sums are then made in the same order.
                threadpool_limits(1)
            return self._opened


def wrap(function: Callable[[Any], Any]) -> tuple[Parcel, Callable[[bytes], Any]]:
    """The parcel, and the way to read what its `run` returns."""
    found: dict[int, object] = {}

    def note(value: object) -> float | None:
        if _has_identity(value):
            found[id(value)] = value
        return value.at if isinstance(value, Deadline) else None

    file, pickler = _dump(function, note)
    # The pickler remembers them, so this adds only their places.
    pickler.dump(shared := [*found.values()])
    return (
        Parcel(file.getvalue(), version("tauserve")),
        lambda result: _loader(result, shared.__getitem__).load(),
    )
