"""What an earlier release stored still opens, and gives the answers that it gave then."""

import json
import subprocess
from pathlib import Path

import pytest
from sqlalchemy import select

from models.scorers.artifact import unpack
from models.scorers.nodes import Curve, Scorer
from service.database.tables import scorers
from tests.server import COMMAND, Server

STORED = sorted(Path(__file__).parents[1].glob("stored/*.zip"))


def assert_holds(then, now):
    """A later release may add fields. A decision's id changes with its window."""
    if isinstance(then, dict):
        for key in then.keys() - {"decision_id", "detail"}:
            assert_holds(then[key], now[key])
    elif isinstance(then, list):
        for one, other in zip(then, now, strict=True):
            assert_holds(one, other)
    else:
        assert now == (pytest.approx(then, rel=1e-9, abs=1e-12) if type(then) is float else then)


def test_stored_installations_answer_as_before_and_hold_every_kind_of_scorer(tmp_path):
    nodes = []
    for backup in STORED:
        (folder := tmp_path / backup.stem).mkdir()
        server = Server(folder, "--no-jobs", log_days=100_000)
        subprocess.run([COMMAND, "restore", backup], env=server.environment, check=True)
        with server:
            for line in backup.with_suffix(".jsonl").read_text().splitlines():
                method, path, body, answer = json.loads(line)
                assert_holds(answer, server.ok(method, path, json=body))
            with server.database() as connection:
                for artifact in connection.scalars(select(scorers.c.artifact)):
                    nodes += unpack(artifact)[0].get("nodes", [])
    assert {node["type"] for node in nodes} == {kind.__name__ for kind in Scorer.__subclasses__()}
    assert {node["settings"]["curve"] for node in nodes if node["type"] == "Link"} == set(Curve)
