"""Decisions at a fixed rate: beside a large job, and for a long time."""

import time
from contextlib import suppress

import numpy as np
import polars as pl
import psutil

from benchmarks.faults.audit import unlogged
from benchmarks.faults.traffic import DECIDE, LOGGED, Counts, Traffic, open_shop
from benchmarks.scaling import peak_bytes
from tests.backends import spawned_by
from tests.campaigns import FEATURES, campaign, roles
from tests.server import Server
from tests.service.conftest import shop_spec, shop_table

USERS = 2_000
# Allocators and SQLite's caches move by megabytes. This is a leak of 100 bytes a request.
FLAT_MEGABYTES = 12


def _p99(traffic):
    return round(1e3 * float(np.quantile([answer.seconds for answer in traffic.answers], 0.99)), 2)


def _peak(process):
    return round(peak_bytes(process.pid) / 1e6)


def training(folder, count=1_000_000):
    """A default job on `count` rows and 20 features, from its checks to its end."""
    noise = pl.DataFrame(np.random.default_rng(0).normal(size=(count, 20 - len(FEATURES))).round(3))
    with Server(folder) as server:
        open_shop(server)
        spec = roles(features=FEATURES + noise.columns, randomized=True).model_dump(
            exclude_unset=True
        )
        spec |= {"model": "large", "dataset": server.upload(campaign(count).hstack(noise))}
        with Traffic(server, lambda _: DECIDE, 500, connections=4) as idle:
            time.sleep(3)
        with Traffic(server, lambda _: DECIDE, 500, connections=4) as busy:
            start = time.monotonic()
            job, peak = server.ok("POST", "/jobs", json=spec), 0
            process = spawned_by(server.process)[0]
            while not job["finished_at"]:
                # The process is replaced as soon as it has run a large job.
                with suppress(OSError, IndexError):
                    peak = _peak(process)
                job = server.ok("GET", f"/jobs/{job['id']}?wait=0.2")
            seconds = time.monotonic() - start
        peaks = peak, _peak(server.process)
    return Counts(
        {
            "the job, s": round(seconds),
            "peak memory of the job and of the server, MB": peaks,
            "requests": len(busy.answers),
            "p99 before, ms": _p99(idle),
            "p99 meanwhile, ms": _p99(busy),
            "slowest, ms": round(1e3 * max(answer.seconds for answer in busy.answers)),
        },
        {
            "failed requests": busy.failures,
            "jobs that did not succeed": int(job["status"] != "succeeded"),
        },
    )


def _mixed(n):
    rows = [{"features": {"segment": "loyal", "age": n % 90}}] * (1 if n % 100 > 9 else 200)
    bought = {
        "user_id": str(n - 1),
        "time": time.time(),
        "event_id": "1",
        "outcomes": {"purchase": 1},
    }
    return (
        f"/decide?model=shop&x.segment=unseen{n}&x.age={n}&price=1000&cost=100",
        f"/effect?model=shop&user_id={n % USERS}",
        ("/effect", {"model": "shop", "rows": rows}),
        LOGGED.format(n),
        LOGGED.format(n) if n % 50 > 9 else ("/outcomes", {"policy": "offers", "rows": [bought]}),
    )[n % 5]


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
        unwritten = unlogged(server, traffic.decision_ids)
    growth = megabytes[-1] - megabytes[4]
    return Counts(
        {"requests": len(traffic.answers), "memory at each tenth, MB": megabytes},
        {
            "failed requests": traffic.failures,
            "decisions never logged": unwritten,
            "growth past the allowance, MB": max(0, growth - FLAT_MEGABYTES),
        },
    )
