"""Decisions are logged, outcomes find them, and the next model learns from both."""

import io
import itertools
import time
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from tests import loop
from tests.server import Server, assert_problem, eventually

LEARNERS = [{"name": "r_learner", "params": {"base": "spline"}}]
USER = {"x.age": 25, "x.plan": "free", "x.visits": 3}
_numbers = itertools.count()


@pytest.fixture(scope="module")
def roles(server):
    return loop.first_model(server, "coupons", learners=LEARNERS)


@pytest.fixture
def policy(server, roles):
    loop.make_policy(server, name := f"loop-{next(_numbers)}", "coupons")
    return name


def results(server, policy, **query):
    return server.ok("GET", f"/policies/{policy}/results", params=query)


def logs(server, policy, **fields):
    dataset = server.ok("POST", f"/policies/{policy}/dataset", json=fields or None)
    return pl.read_parquet(io.BytesIO(server.get(f"/datasets/{dataset['id']}/download").content))


def ask(server, policy, user_id, **changes):
    return server.ok(
        "GET", "/decide", params={"policy": policy, "user_id": user_id} | USER | changes
    )


def is_near(measured, truth):
    """Draws follow the clock and take no seed, so the margin is one that chance will not pass."""
    return abs(measured["estimate"] - truth) < 4.5 * measured["standard_error"]


def test_the_whole_loop_wins_back_the_gain_that_drift_took(server, roles):
    loop.make_policy(server, policy := "loop-whole", "coupons", explore=0.4)
    users = loop.visitors(50_000, 1, older_by=4)
    decided = loop.campaign(server, policy, users, drift=1, seed=2)
    found, stale = results(server, policy), loop.true_gain(users, decided["treat"].to_numpy(), 1)
    assert (found["draws"], found["mature_draws"]) == (50_000, 50_000)
    assert found["treated_share"] == pytest.approx(decided["treat"].mean())
    assert found["spend"] == pytest.approx(loop.COST * decided["treat"].mean())
    assert is_near(found["realised_gain"], stale)
    assert stale < 0
    assert found["realised_gain"]["interval"][1] < 1.5 < found["predicted_gain"]
    assert [line["feature"] for line in found["drift"] if line["drifted"]] == ["age"]
    assert {note["code"] for note in found["warnings"]} == {"gain_below_prediction", "drift"}

    loop.retrain(server, policy, "coupons-again", roles, learners=LEARNERS)
    loop.make_policy(server, policy, "coupons-again", explore=0.0)
    fresh = loop.true_gain(users, loop.decide(server, f"{policy}@2", users)["treat"].to_numpy(), 1)
    best = loop.true_gain(users, loop.WORTH * loop.lift(users, 1) > loop.COST, 1)
    assert (fresh - stale) / (best - stale) > 0.9
    challenge = results(server, policy, challenger=f"{policy}@2")["challenger"]
    assert is_near(challenge["value"], fresh)
    assert challenge["lead"]["interval"][0] > 0
    assert results(server, policy, challenger=policy)["challenger"]["lead"][
        "estimate"
    ] == pytest.approx(0)


def test_every_route_logs_features_as_given_and_exact_probabilities(server, policy):
    single = ask(server, policy, "query", **{"x.plan": "gold", "x.age": ""})
    server.ok(
        "PUT", "/users/loop-stored", json={"features": {"age": 61, "plan": "pro", "visits": None}}
    )
    features = {"age": 30, "plan": "pro", "visits": 1}
    rows = [
        {"user_id": "loop-stored"},
        {"user_id": "limited", "features": features, "arms": []},
        {"user_id": "bad", "features": features | {"age": "old"}},
    ]
    server.ok("POST", "/decide", json={"policy": policy, "rows": rows})
    loop.decide(server, policy, pl.DataFrame([features | {"user_id": "table", "plan": "新規"}]))
    loop.close_window(server, policy)
    found = {row["user_id"]: row for row in logs(server, policy).to_dicts()}
    assert {user: [row[name] for name in loop.FEATURES] for user, row in found.items()} == {
        "query": [None, "gold", 3],
        "loop-stored": [61, "pro", None],
        "limited": [30, "pro", 1],
        "table": [30, "新規", 1],
    }
    assert all(found["query"][key] == single[key] for key in ("arm", "probability", "decision_id"))
    assert [found["loop-stored"][p] for p in ("p.none", "p.coupon")] == pytest.approx([0.9, 0.1])
    assert [found["limited"][p] for p in ("p.none", "p.coupon", "probability")] == [1, 0, 1]


def test_retries_and_repeat_visits_are_one_draw_with_the_first_features(server, roles):
    loop.make_policy(server, "loop-repeats", "coupons", outcome_window=2)
    # What follows must fit in one window, so the slow first reading is done before it opens.
    assert results(server, "loop-repeats")["draws"] == 0
    time.sleep(2.02 - time.time() % 2)
    first = ask(server, "loop-repeats", "u")
    assert ask(server, "loop-repeats", "u") == first
    assert results(server, "loop-repeats")["draws"] == 1
    assert ask(server, "loop-repeats", "u", **{"x.age": 65})["decision_id"] == first["decision_id"]
    for _ in range(2):
        row = {"decision_id": first["decision_id"], "outcomes": {"purchase": True}}
        server.ok("POST", "/outcomes", json={"rows": [row, row]})
    loop.close_window(server, "loop-repeats", 2)
    assert logs(server, "loop-repeats").select("age", "arm", "purchase").rows() == [
        (25, first["arm"], 1)
    ]


def test_distinct_events_in_the_window_add_up(server, policy):
    before = time.time()
    for user in ("buyer", "browser"):
        ask(server, policy, user)
    after = time.time()
    times = {
        "early": before - 0.5,
        "a": after,
        "b": datetime.fromtimestamp(after + 0.1, UTC).isoformat(),
        "late": after + 1.5,
    }
    rows = [
        {"user_id": "buyer", "time": at, "event_id": event, "outcomes": {"purchase": 1}}
        for event, at in times.items()
    ]
    for _ in range(2):
        server.ok("POST", "/outcomes", json={"policy": policy, "rows": rows})
    loop.close_window(server, policy)
    assert dict(logs(server, policy).select("user_id", "purchase").rows()) == {
        "buyer": 2,
        "browser": 0,
    }


def test_an_outcome_that_the_feed_never_mentions_is_warned_of(server, policy):
    loop.decide(server, policy, loop.visitors(500, 5))
    loop.close_window(server, policy)
    assert "outcome_never_reported" in [
        note["code"] for note in results(server, policy)["warnings"]
    ]


def test_a_stalled_feed_is_not_taken_for_no_sales(server, policy):
    loop.campaign(server, policy, loop.visitors(300, 3), 0, 4)
    loop.decide(server, policy, loop.visitors(500, 5))
    # Neither a time in the future nor an old one vouches for the later draws.
    receipt = server.ok(
        "POST", "/outcomes", json={"policy": policy, "complete_through": "2100-01-01"}
    )
    assert receipt["warnings"][0]["code"] == "future_time"
    stale = server.ok("POST", "/outcomes", json={"policy": policy, "complete_through": 5})
    assert stale["complete_through"] == receipt["complete_through"]
    time.sleep(1.1)
    found = results(server, policy)
    assert (found["draws"], found["mature_draws"], logs(server, policy).height) == (800, 300, 300)


def test_without_exploration_the_gain_is_unknown_and_the_logs_teach_nothing(server, roles):
    loop.make_policy(server, "loop-fixed", "coupons", explore=0.0)
    assert_problem(server.post("/policies/loop-fixed/dataset"), 422, "no_mature_draws")
    assert results(server, "loop-fixed")["treated_share"] is None
    loop.campaign(server, "loop-fixed", loop.visitors(500, 6), 0, 7)
    found = results(server, "loop-fixed")
    assert found["realised_gain"] is None
    assert "explore" in found["reason"]
    assert found["predicted_gain"] > 0
    spec = roles | {
        "model": "loop-never",
        "dataset": server.ok("POST", "/policies/loop-fixed/dataset")["id"],
    }
    assert_problem(
        server.post("/jobs", json=spec | {"p_received": "probability"}), 422, "bad_probability"
    )
    assert server.finish(server.ok("POST", "/jobs", json=spec))["error"]["code"] == "no_overlap"


def test_a_bad_row_refuses_the_whole_report(server, policy):
    good = {"decision_id": ask(server, policy, "u")["decision_id"], "outcomes": {"purchase": 1}}
    by_user = {"user_id": "u", "time": time.time(), "event_id": 1, "outcomes": {"purchase": 1}}
    for bad, status, code in [
        (good | {"outcomes": {"purchases": 1}}, 422, "unknown_outcome"),
        (good | {"decision_id": "0" * 44}, 422, "unknown_decision"),
        (by_user | {"policy": "loop-unknown"}, 404, "unknown_policy"),
        (by_user | {"time": 1000 * time.time()}, 422, "invalid_request"),
        (by_user | {"event_id": None}, 422, "invalid_request"),
    ]:
        feed = {"policy": policy, "rows": [good, bad], "complete_through": time.time()}
        assert_problem(server.post("/outcomes", json=feed), status, code, "rows.1")
    assert results(server, policy)["complete_through"] is None
    mistyped = good | {"decision_id": good["decision_id"][:12] + "0" * 32}
    server.ok("POST", "/outcomes", json={"rows": [mistyped]})
    loop.close_window(server, policy)
    assert results(server, policy)["unmatched_outcomes"] == 1
    assert logs(server, policy)["purchase"].to_list() == [0]


def test_deleting_a_user_or_a_version_deletes_its_rows(server, policy):
    decided = {user: ask(server, policy, user) for user in ("leaves", "stays")}
    rows = [
        {"decision_id": one["decision_id"], "outcomes": {"purchase": 1}} for one in decided.values()
    ]
    server.ok("POST", "/outcomes", json={"rows": rows})
    server.ok("DELETE", "/users/leaves")
    assert_problem(server.delete("/users/leaves"), 404, "unknown_user")
    loop.close_window(server, policy)
    assert logs(server, policy)["user_id"].to_list() == ["stays"]
    assert results(server, policy)["unmatched_outcomes"] == 0
    loop.make_policy(server, policy, "coupons", promote=True)
    assert_problem(server.delete(f"/policies/{policy}/versions/1"), 409, "version_has_logs")
    server.ok("DELETE", f"/policies/{policy}/versions/1?with_logs=true")
    assert_problem(server.post(f"/policies/{policy}/dataset"), 422, "no_mature_draws")


def test_two_servers_share_a_log_that_outlasts_a_stop_and_expires(tmp_path):
    with Server(tmp_path) as one:
        loop.first_model(one, "coupons", 1_000, learners=["constant"])
        loop.make_policy(one, "shared", "coupons")
        with Server(tmp_path, "--no-jobs") as other:
            # Each comes to one server within moments of the decision that the other still holds.
            ids = [ask(other, "shared", user)["decision_id"] for user in ("a", "b", "gone")]
            one.ok(
                "POST",
                "/outcomes",
                json={"rows": [{"decision_id": ids[0], "outcomes": {"purchase": 1}}]},
            )
            one.delete("/users/gone")
            loop.decide(other, "shared", loop.visitors(30_000, 8))
        loop.close_window(one, "shared")
        found = logs(one, "shared")
        assert (found.height, found["purchase"].sum()) == (30_002, 1)
        assert "gone" not in found["user_id"]
    with Server(tmp_path, "--no-jobs", log_days=2 / 86_400) as later:
        eventually(lambda: results(later, "shared")["draws"] == 0, 30)
        assert results(later, "shared")["unmatched_outcomes"] == 0


def test_the_probabilities_are_those_of_the_draws(server, policy):
    decided = loop.decide(server, policy, loop.visitors(40_000, 9))
    assert np.mean(decided["probability"].to_numpy() < 0.5) == pytest.approx(0.1, abs=0.008)
