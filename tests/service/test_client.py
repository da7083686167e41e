import os
import subprocess
import sys
from contextlib import closing
from datetime import date, datetime, timedelta, timezone
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from tauserve_client import Client, Decision, JobFailed, Refused, Unavailable, print_progress

from tests.client.conftest import Awaited
from tests.server import KEY, eventually
from tests.service.conftest import shop_table

ROLES = {"treatment": "group", "control": "holdout", "outcomes": ["purchase"], "randomized": True}
USER = {"plan": "persuadable", "age": 30, "visits": 2}
PRICES = {"price": 100, "cost": {"ad": 10, "coupon": 25}}
NO_AD = Decision(treat=False, arm="holdout")
TABLE = shop_table(200).rename({"segment": "plan"}).with_columns(visits=pl.col("age") % 3)


@pytest.fixture(scope="module")
def campaign(server):
    """A data set's id. The model `store` and the policy `demo-ads` are made from it."""
    with Client(str(server.base_url), KEY, trust_env=False) as client:
        dataset = client.upload(TABLE)["id"]
        client.train("store", dataset, features=[*USER], learners=["linear_dml"], **ROLES)
        client.make_policy("demo-ads", "store", values={"purchase": 100}, cost=10, explore=1e-9)
    return dataset


@pytest.fixture(params=[Client, Awaited])
def client(request, server, campaign):
    with closing(request.param(str(server.base_url), KEY, trust_env=False)) as connected:
        yield connected


def test_a_decision_is_the_servers_by_every_way_of_asking(client, server):
    answer = server.ok("POST", "/decide", json={"model": "store", "features": USER} | PRICES)
    decision = client.decide("store", features=USER, **PRICES)
    assert decision == Decision(**answer)
    assert (decision.treat, decision.arm, decision.fell_back) == (True, "ad", False)
    from_numpy = USER | {"age": np.int64(30), "visits": np.float32(2)}
    assert client.decide("store", features=from_numpy, **PRICES) == decision
    too_long_for_a_url = client.decide("store", features=USER | {"note": "é" * 30_000}, **PRICES)
    assert (too_long_for_a_url.gain, too_long_for_a_url.warnings[0].code) == (
        decision.gain,
        "unused_feature",
    )
    assert not client.decide("store", features=USER, arms=[], **PRICES).treat
    good, bad = client.decide_many("store", rows=[{"features": USER}, {"features": {}}], **PRICES)
    assert (good, type(bad), bad.code) == (decision, Refused, "missing_feature")
    effects = client.effect("store", features=USER, learner="linear_dml", interval=0.9)
    assert effects.intervals["ad"][0] < decision.effects["ad"] < effects.intervals["ad"][1]
    assert client.effect_many("store", rows=[{"features": USER}])[0].effects == decision.effects
    with pytest.raises(TypeError, match="treat"):
        bool(decision)


def test_a_missing_feature_may_be_nan_but_a_price_may_not(client):
    gains = {
        client.decide("store", features=USER | {"age": missing}, **PRICES).gain
        for missing in (None, np.nan, pd.NA, pd.NaT)
    }
    assert len(gains) == 1
    with pytest.raises(ValueError, match="float"):
        client.decide("store", features=USER, price=np.nan, cost=1)


@pytest.mark.parametrize("user_id", [7, "..", "a/b?c#d 利用者%41"])
def test_any_id_names_one_stored_user(client, user_id):
    client.put_user(user_id, USER)
    client.put_user(user_id, {"joined": date(2026, 1, 31)}, merge=True)
    assert client.get_user(user_id) == USER | {"joined": "2026-01-31"}
    assert client.decide(policy="demo-ads", user_id=user_id).arm == "coupon"
    client.delete_user(user_id)
    with pytest.raises(Refused, match="unknown_user"):
        client.get_user(user_id)


def test_a_mistake_raises_with_the_servers_code_even_with_a_fallback(client):
    with pytest.raises(Refused) as caught:
        client.decide("absent", features=USER, fallback=NO_AD, **PRICES)
    assert (caught.value.code, caught.value.status) == ("unknown_model", 404)
    with pytest.raises(JobFailed, match="impossible_guardrail"):
        client.make_policy(
            "no", "store", values={"purchase": 1}, cost=0, guardrails={"purchase": {"min": 0.9}}
        )


def test_paths_and_frames_upload_alike(client, tmp_path, monkeypatch):
    table = pl.DataFrame({"user_id": ["01", "02"], "年齢": [30.5, None]})
    table.write_csv(path := tmp_path / "users.csv")
    indexed = table.to_pandas().set_index("user_id")

    def stored(source):
        return pl.read_parquet(client.download(client.upload(source)["id"], tmp_path / "back"))

    for source in (path, str(path), table, indexed):
        assert stored(source).rows() == table.rows()
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert stored(indexed).rows() == table.rows()
    with pytest.raises(Refused, match="unknown_dataset"):
        client.download("absent", tmp_path / "nothing")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["back", "users.csv"]


def test_versions_are_trained_with_progress_promoted_and_rolled_back(
    client, server, campaign, capsys
):
    name, fields = type(client).__name__, ROLES | {"features": ["plan"], "learners": ["constant"]}
    assert client.check(name, campaign, **fields)["control"] == "holdout"
    assert client.train(name, campaign, progress=print_progress, **fields)["version"] == 1
    assert capsys.readouterr().err.rstrip().endswith("100%, succeeded")
    job = client.submit("/jobs", model=name, dataset=campaign, **fields)
    with pytest.raises(Unavailable, match=job.id):
        client.wait(job.id, timeout=0)
    assert client.wait(job.id) == {"model": name, "version": 2}
    assert client.promote(name, 2, expected=1)["previous"] == 1
    assert client.report(name)["version"] == 2
    client.roll_back(name)
    assert {"name": name, "aliases": {"live": 1}} in client.models()
    profit = server.ok("GET", "/models/store/versions/1/profit?price=100&cost.ad=10&cost.coupon=25")
    assert client.profit("store", **PRICES) == profit
    assert client.score("store", campaign, **PRICES)["rows"] == TABLE.height


def test_a_time_with_no_zone_is_not_reported_as_utc(client):
    with pytest.raises(ValueError, match="no zone"):
        client.report_outcomes(policy="demo-ads", complete_through=datetime(2026, 1, 1))
    moment = datetime(2026, 1, 1, 9, tzinfo=timezone(timedelta(hours=9)))
    client.report_outcomes(policy="demo-ads", complete_through=moment)
    assert client.results("demo-ads")["complete_through"] == "2026-01-01T00:00:00Z"
    with pytest.raises(Refused, match="no_mature_draws"):
        client.policy_dataset("demo-ads")


def test_the_example_ad_backend_serves_a_policy(server, campaign):
    example = Path(__file__).parents[2] / "client/examples/ad_backend.py"
    settings = {"TAUSERVE_URL": str(server.base_url), "TAUSERVE_KEY": KEY, "PORT": "0"}
    settings |= {"PYTHONPATH": str(example.parents[1]), "NO_PROXY": "127.0.0.1"}
    command = [sys.executable, example]
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE) as backend:
        try:
            url = backend.stdout.readline().decode().split()[-1]

            def visit(**query):
                return httpx.get(url, params=query, trust_env=False)

            assert eventually(lambda: visit(user=1, **USER).json()["show_ad"])
            assert visit(user=1).status_code == 400
        finally:
            backend.terminate()


def test_the_client_imports_nothing_but_httpx():
    code = (
        "import sys, httpx; before = {name.split('.')[0] for name in sys.modules}; "
        "import tauserve_client; "
        "print(*{name.split('.')[0] for name in sys.modules} - before - sys.stdlib_module_names)"
    )
    folder = Path(__file__).parents[2] / "client"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=folder).split() == [
        b"tauserve_client"
    ]
