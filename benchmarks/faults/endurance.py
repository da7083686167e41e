"""Decisions at a fixed rate: beside a large job, and for a long time."""

import time

import numpy as np
import polars as pl
import psutil

from benchmarks.faults.traffic import DECIDE, Counts, Traffic, open_shop
from tests.campaigns import campaign, roles
from tests.server import Server
from tests.service.conftest import shop_spec, shop_table

USERS = 2_000
# Allocators move by a few megabytes. At the soak's rate, this is a leak of 100 bytes a request.
FLAT_MEGABYTES = 12


def _p99(traffic):
    return round(1e3 * float(np.quantile([answer.seconds for answer in traffic.answers], 0.99)), 2)


def training(folder, count=1_000_000):
    """A default job on `count` rows, from its checks to its end."""
    with Server(folder) as server:
        open_shop(server)
        spec = roles(randomized=True).model_dump(exclude_unset=True)
        spec |= {"model": "large", "dataset": server.upload(campaign(count))}
        with Traffic(server, lambda _: DECIDE, 500, connections=4) as idle:
            time.sleep(3)
        with Traffic(server, lambda _: DECIDE, 500, connections=4) as busy:
            start = time.monotonic()
            server.run("/jobs", **spec)
            seconds = time.monotonic() - start
    return Counts(
        {
            "the job, s": round(seconds),
            "requests": len(busy.answers),
            "p99 before, ms": _p99(idle),
            "p99 meanwhile, ms": _p99(busy),
            "slowest, ms": round(1e3 * max(answer.seconds for answer in busy.answers)),
        },
        {"failed requests": busy.failures},
    )


def _mixed(n):
    features = {"segment": "loyal", "age": n % 90}
    return (
        f"/decide?model=shop&x.segment=unseen{n}&x.age={n}&price=1000&cost=100",
        f"/effect?model=shop&user_id={n % USERS}",
        (
            "/effect",
            {"model": "shop", "rows": [{"features": features}] * (1 if n % 100 > 9 else 200)},
        ),
    )[n % 3]


def soak(folder, seconds=600):
    """Meanwhile a user is written every second, and a new version goes live every tenth of the time."""
    with Server(folder) as server:
        dataset = open_shop(server)
        users = shop_table(USERS)[:USERS].select("segment", "age", id=pl.int_range(USERS))
        server.run("/users/import", dataset=server.upload(users), id_column="id")
        process, megabytes, start = psutil.Process(server.process.pid), [], time.monotonic()
        with Traffic(server, _mixed, 400, connections=4) as traffic:
            for tenth in range(1, 11):
                server.run(
                    "/jobs", **shop_spec(dataset, "shop", learners=["t_learner"], promote=True)
                )
                while time.monotonic() < start + seconds * tenth / 10:
                    server.ok(
                        "PATCH", f"/users/{tenth}", json={"features": {"age": len(traffic.answers)}}
                    )
                    time.sleep(min(1, seconds / 100))
                megabytes.append(round(process.memory_info().rss / 1e6))
    growth = megabytes[-1] - megabytes[4]
    return Counts(
        {"requests": len(traffic.answers), "memory at each tenth, MB": megabytes},
        {
            "failed requests": traffic.failures,
            "growth past the allowance, MB": max(0, growth - FLAT_MEGABYTES),
        },
    )
