"""PostgreSQL crashes, or freezes with its connections open, while a job runs and a worker idles."""

import time
from contextlib import ExitStack

from benchmarks.faults.audit import unlogged
from benchmarks.faults.traffic import DECIDE, LOGGED, Counts, Traffic, open_shop
from tests.backends import Postgres
from tests.server import Server, Worker, eventually
from tests.service.conftest import shop_spec, shop_table

# Too large for the event loop, so it needs a thread.
BATCH = {"model": "shop", "rows": [{"features": {"segment": "loyal", "age": 30}}] * 300}
# At worst a request waits for the pool, then for a ping, then for a new connection.
NOTICED_SECONDS = 11


def _inline(n):
    return (DECIDE, LOGGED.format(n))[n % 2] if n % 10 else ("/effect", BATCH)


def outage(folder, seconds=30, frozen=False):
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        server = stack.enter_context(Server(folder, database_url=postgres.database_for(folder)))
        stack.enter_context(Worker(server))
        stack.callback(postgres.thaw)
        open_shop(server)
        # Nothing is asked beforehand: each process loads what is live by itself, within this time.
        time.sleep(2)
        spec = shop_spec(
            server.upload(shop_table(3_000)), "meanwhile", learners=["x_learner", "causal_forest"]
        )
        job = server.ok("POST", "/jobs", json=spec)
        eventually(lambda: server.ok("GET", f"/jobs/{job['id']}")["progress"], 120)
        cold = "/effect?model=shop&user_id={}".format
        with (
            Traffic(server, _inline, 100, connections=2) as inline,
            Traffic(
                server, lambda n: cold(n) if n % 2 else "/models", 60, connections=30
            ) as others,
        ):
            postgres.freeze() if frozen else postgres.crash()
            gone = time.monotonic()
            time.sleep(seconds)
            returning = time.monotonic()
            postgres.thaw() if frozen else postgres.start()
            back = time.monotonic()
            eventually(lambda: server.get("/health/ready").is_success, 60)
            recovery = time.monotonic() - back
            time.sleep(1)
        ended, unwritten = server.finish(job), unlogged(server, inline.decision_ids)
    during = [a for a in others.answers if gone < a.sent and a.sent + a.seconds < returning]
    # A statement that was under way when the server froze waits for it, so those are left out.
    waits = [a.seconds for a in others.answers if gone < a.sent]
    after = [a for a in others.answers if a.sent > back + recovery + 0.5]
    return Counts(
        {
            "inline requests": len(inline.answers),
            "the slowest of them, s": round(max(answer.seconds for answer in inline.answers), 2),
            "other requests in the outage": len(during),
            "their longest wait, s": round(max(waits), 1),
            "recovery, s": round(recovery, 1),
            "attempts at the job": ended["attempt"],
        },
        {
            "failed inline requests": inline.failures,
            "stalled inline requests": sum(answer.seconds > 2 for answer in inline.answers),
            "decisions never logged": unwritten,
            "other requests with no 503": sum(answer.status != 503 for answer in during),
            "other requests left waiting": sum(wait > NOTICED_SECONDS for wait in waits),
            "failures after the recovery": sum(answer.status not in (200, 404) for answer in after),
            "jobs that did not succeed": int(ended["status"] != "succeeded"),
        },
    )
