"""One budget of cores, and the `map` that spreads whole fits over it."""

import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")


class Map(Protocol):
    def __call__(
        self, function: Callable[[Item], Result], items: Iterable[Item], /
    ) -> list[Result]: ...


def available_cores() -> int:
    """The cores this process may use. A container's quota can be far below its host's count."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if _CGROUP_QUOTA.exists():
        quota, period = _CGROUP_QUOTA.read_text().split()
        if quota != "max":
            return min(cores or 1, math.ceil(int(quota) / int(period)))
    return cores or 1


def thread_map(function: Callable[[Item], Result], items: Iterable[Item], /) -> list[Result]:
    """Run on threads, in order. LightGBM, BLAS, JAX and our kernels all release the GIL."""
    with ThreadPoolExecutor(available_cores()) as pool:
        return list(pool.map(function, items))
