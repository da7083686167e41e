"""Stores an installation with every kind of scorer, and its answers, for later releases to open.

    python -m tests.stored.make NAME

Run it once for each release that changes a stored format. Never remake an earlier one.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from tests import loop
from tests.server import COMMAND, Server

NETWORK = {"trunk": [6], "head": [4], "max_steps": 100, "weight_decay": 0.01}
FOREST = {"name": "causal_forest", "params": {"trees": 8, "min_leaf": 10}}
USERS = [
    {"age": 25, "plan": "free", "joined": "2026-01-05", "mobile": True},
    {"age": None, "plan": "pro", "joined": "2026-03-01", "mobile": False},
    {"age": 61.5, "plan": "unseen", "joined": None, "mobile": None},
]


def campaign(rows=300):
    rng = np.random.default_rng(0)
    age, plan = rng.uniform(18, 70, rows), rng.choice(["free", "basic", "pro"], rows)
    (ad, push, mobile), dose = rng.random((3, rows)) < 0.5, rng.random(rows)
    lift = (age < 40) + (plan == "pro")
    level = lift * (ad + np.sin(3 * dose) + ad * push) + 0.3 * rng.normal(size=rows)
    return pl.DataFrame(
        {
            "age": pl.Series(age).scatter(range(20), None),
            "plan": plan,
            "joined": np.datetime64("2026-01-01") + rng.integers(90, size=rows),
            "mobile": mobile,
            "ad": ad,
            "push": push,
            "dose": dose,
            "spend": np.exp(level),
            "purchase": level > 1,
        }
    )


def fill(server):
    """The requests whose answers must not change."""
    dataset = server.upload(campaign())
    common = {"dataset": dataset, "features": list(USERS[0]), "randomized": True}
    boosted = {"name": "s_learner", "params": {"max_trees": 10}}
    glm = {"name": "t_learner", "params": {"base": "glm"}}
    arms = [
        boosted,
        glm,
        FOREST,
        "linear_dml",
        "gaussian_process",
        {"name": "cfrnet", "params": NETWORK},
    ]
    doses = [boosted, FOREST, {"name": "vcnet", "params": NETWORK}]
    jobs = {
        "arms": {"treatment": "ad", "outcomes": ["purchase"], "learners": arms},
        "amounts": {"treatment": "ad", "outcomes": ["spend"], "learners": [glm]},
        "dose": {"dose": "dose", "outcomes": ["spend"], "learners": doses},
        "parts": {"treatment": ["ad", "push"], "outcomes": ["spend"], "learners": ["factorial"]},
    }
    for number, user in enumerate(USERS):
        server.ok("PUT", f"/users/{number}", json={"features": user})
    rows, asked = {"rows": [{"user_id": n} for n in range(len(USERS))]}, []
    for name, fields in jobs.items():
        server.run("/jobs", model=name, **common | fields)
        dose, prices = (
            {"dose": 0.43} if name == "dose" else {},
            {"cost": 0.2, "redemption_cost": 0.1},
        )
        for line in server.ok("GET", f"/models/{name}/versions/1")["leaderboard"]:
            interval = (
                {"interval": 0.9} if line["learner"] in ("linear_dml", "causal_forest") else {}
            )
            asked.append(
                ("POST", "/effect", {"model": name, "learner": line["id"]} | rows | dose | interval)
            )
        asked.append(("POST", "/decide", {"model": name, "price": 1} | rows | prices))
        for method in ("threshold", "greedy_tree"):
            terms = {"method": method, "values": {fields["outcomes"][0]: 1}, "budget": 0.15}
            server.run(
                "/policies", name=(policy := f"{name}-{method}"), model=name, **terms | prices
            )
            asked.append(("POST", "/decide", {"policy": policy} | rows))
        asked.append(("GET", f"/models/{name}/versions/1/profit?price=1&cost=0.2", None))
    loop.first_model(server, "coupons", 300, learners=["constant"])
    loop.make_policy(server, "logged", "coupons", explore=0.5)
    loop.campaign(server, "logged", loop.visitors(150, 1), 0, 2)
    return [
        *asked,
        ("GET", "/policies/logged/results", None),
        ("GET", f"/datasets/{dataset}", None),
    ]


def main():
    target = Path(__file__).with_name(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        asked = fill(server)
        answers = [[*one, server.ok(*one[:2], json=one[2])] for one in asked]
        command = [COMMAND, "backup", target.with_suffix(".zip")]
        subprocess.run(command, env=server.environment, check=True)
    lines = (json.dumps(answer, ensure_ascii=False) for answer in answers)
    target.with_suffix(".jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
