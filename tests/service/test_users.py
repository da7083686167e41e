from concurrent.futures import ThreadPoolExecutor
from datetime import date

import polars as pl

from tests.server import assert_problem


def effect(server, **query):
    return server.ok("GET", "/effect", params={"model": "shop"} | query)["effects"]


def test_writes_show_at_once_and_the_request_wins(server, shop):
    loyal, persuadable = (
        effect(server, **{"x.segment": s, "x.age": 30}) for s in ("loyal", "persuadable")
    )
    server.ok(
        "PUT", "/users/a/b 1", json={"features": {"segment": "loyal", "age": 30, "spare": True}}
    )
    assert effect(server, user_id="a/b 1") == loyal != persuadable
    assert effect(server, user_id="a/b 1", **{"x.segment": "persuadable"}) == persuadable
    patched = server.ok("PATCH", "/users/a/b 1", json={"features": {"segment": "persuadable"}})
    assert patched["features"] == {"segment": "persuadable", "age": 30, "spare": True}
    assert effect(server, user_id="a/b 1") == persuadable
    server.ok("PUT", "/users/a/b 1", json={"features": {"segment": "loyal"}})
    assert_problem(server.get("/effect?model=shop&user_id=a/b 1"), 422, "missing_feature", "age")
    server.ok("DELETE", "/users/a/b 1")
    assert_problem(server.get("/effect?model=shop&user_id=a/b 1"), 404, "unknown_user")
    assert_problem(server.get("/users/a/b 1"), 404, "unknown_user")


def test_a_write_shows_at_once_in_a_large_batch(server, shop):
    batch = {"model": shop, "rows": [{"user_id": "changing"}] * 300}
    for segment in ["loyal", "persuadable"] * 4:
        expected = effect(server, **{"x.segment": segment, "x.age": 30})
        server.ok("PUT", "/users/changing", json={"features": {"segment": segment, "age": 30}})
        assert server.ok("POST", "/effect", json=batch)["results"][-1]["effects"] == expected


def test_an_import_keeps_types_and_replaces_what_was_cached(server, shop):
    server.ok("PUT", "/users/7", json={"features": {"segment": "sleeping", "age": 30}})
    before = effect(server, user_id=7)
    table = pl.DataFrame(
        {
            "id": [7, 8],
            "segment": ["persuadable", None],
            "age": [30, 41],
            "zip": ["01234", "NA"],
            "joined": [date(2026, 1, 2)] * 2,
        }
    )
    assert server.run("/users/import", dataset=server.upload(table), id_column="id") == {"users": 2}
    assert server.ok("GET", "/users/8")["features"] == {
        "segment": None,
        "age": 41,
        "zip": "NA",
        "joined": "2026-01-02",
    }
    assert (
        effect(server, user_id=7)
        == effect(server, **{"x.segment": "persuadable", "x.age": 30})
        != before
    )
    by_number = server.ok("POST", "/effect", json={"model": shop, "user_id": 7})
    assert by_number["effects"] == effect(server, user_id="7")


def test_users_looked_up_at_once_each_get_their_own_answer(server, shop):
    segments = {f"crowd {n}": ("loyal", "persuadable", None)[n % 3] for n in range(600)}
    rows = [(user, segment, 30) for user, segment in segments.items() if segment]
    table = pl.DataFrame(rows, ["id", "segment", "age"], orient="row")
    server.run("/users/import", dataset=server.upload(table), id_column="id")
    expected = {s: effect(server, **{"x.segment": s, "x.age": 30}) for s in table["segment"][:2]}

    def ask(user):
        answer = server.get("/effect", params={"model": shop, "user_id": user}).json()
        return answer.get("effects") or answer["code"]

    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(ask, segments))
    assert answers == [expected.get(segment, "unknown_user") for segment in segments.values()]


def test_bad_users_are_refused(server):
    repeated = server.upload(pl.DataFrame({"id": [1, 2, 1], "age": [1, 2, 3]}))
    assert_problem(
        server.post("/users/import", json={"dataset": repeated, "id_column": "id"}),
        422,
        "duplicate_user",
        "1, 3",
    )
    assert_problem(
        server.post("/users/import", json={"dataset": repeated, "id_column": "ID"}),
        422,
        "unknown_column",
    )
    assert_problem(
        server.put("/users/1", json={"features": {"a": {"b": 1}}}), 422, "invalid_request"
    )
    headers = {"Content-Type": "application/json"}
    assert_problem(
        server.put("/users/1", content='{"features": {"a": NaN}}', headers=headers),
        422,
        "invalid_request",
    )
