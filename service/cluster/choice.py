"""Dask is imported only where it is asked for."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Protocol

from models.threads import Item, Map, Result, thread_map
from service.errors import needing_extra
from service.settings import Settings

_MOST_AHEAD = 32


class Stream(Protocol):
    """A `map` that holds only a few items at a time."""

    def __call__(
        self, function: Callable[[Item], Result], items: Iterable[Item], /
    ) -> Iterator[Result]: ...


@contextmanager
def computing(settings: Settings) -> Iterator[tuple[Map, Stream]]:
    if settings.dask is None:
        yield thread_map, map
        return
    with needing_extra("dask"):
        from service.cluster.tasks import connected
    with connected(settings.dask) as (cluster, threads):
        # For each thread, a partition at work and one waiting. This process holds them all.
        yield cluster, partial(cluster.stream, ahead=min(2 * threads + 2, _MOST_AHEAD))
