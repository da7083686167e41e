import gzip
import io
import socket
from datetime import UTC, date, datetime

import polars as pl
import pytest

from tests.server import KEY, assert_problem, eventually


def upload(server, content, filename="table.csv"):
    return server.post("/datasets", params={"filename": filename}, content=content)


def stored(server, content, filename="table.csv"):
    response = upload(server, content, filename)
    assert response.status_code == 201, response.text
    return pl.read_parquet(server.get(f"/datasets/{response.json()['id']}/download").content)


def test_text_stays_text_and_numbers_stay_exact(server):
    text = (
        'zip,country,n,big,flag,day,at,"a, [b]",名前,gap\n'
        "01234,NA,3,9007199254740993,TRUE,2026-01-02,2026-01-02T09:00:00+09:00,x,太郎,NA\n"
        '98765,JP,3.0,1,no,2026-01-03,2026-01-03 12:30:00,"y\nz",, 1.5 \n'
    )
    assert stored(server, text).to_dict(as_series=False) == {
        "zip": ["01234", "98765"],
        "country": ["NA", "JP"],
        "n": [3, 3],
        "big": [9007199254740993, 1],
        "flag": [True, False],
        "day": [date(2026, 1, 2), date(2026, 1, 3)],
        "at": [datetime(2026, 1, 2, tzinfo=UTC), datetime(2026, 1, 3, 12, 30, tzinfo=UTC)],
        "a, [b]": ["x", "y\nz"],
        "名前": ["太郎", None],
        "gap": [None, 1.5],
    }
    columns = upload(server, text).json()["columns"]
    assert columns[0] == {"name": "zip", "type": "category", "missing": 0, "doubt": None}
    assert columns[-1] == {"name": "gap", "type": "number", "missing": 1, "doubt": None}


def test_the_last_row_of_a_long_file_decides_a_columns_type(server):
    text = "a,b,c,padding\n" + f"1,2,,{'p' * 200}\n" * 100_000 + "1.5,x,7,p\n"
    table = stored(server, gzip.compress(text.encode()), "long.csv.gz")
    assert table.height == 100_001
    assert (table.row(0)[:3], table.row(-1)[:3]) == ((1.0, "2", None), (1.5, "x", 7))


def test_csv_and_parquet_give_the_same_table(server):
    table = pl.DataFrame(
        {"*": [1.25, float("nan")], "^a$": ["u", None], "c": [date(2026, 5, 1)] * 2}
    )
    parquet = io.BytesIO()
    table.write_parquet(parquet)
    assert (
        stored(server, parquet.getvalue(), "t.PARQUET").rows()
        == stored(server, table.write_csv()).rows()
    )


@pytest.mark.parametrize(
    ("content", "filename", "code", "mention"),
    [
        ("a,b\n1,2\n", "table.exe", "unknown_format", ".csv"),
        ("", "table.csv", "empty_file", "no rows"),
        ("a,b\n", "table.csv", "empty_file", "no rows"),
        ("a,b,a\n1,2,3\n", "table.csv", "duplicate_column", "'a'"),
        ("a,b\n1,2\n3\n", "table.csv", "ragged_row", "Line 3"),
        ("a,b\n1,2\n3,4,5\n", "table.csv", "ragged_row", "Line 3"),
        ("a,b\n1,2\n", "table.parquet", "unreadable_file", "table.parquet"),
        ("a,b\n1,2\n", "table.csv.gz", "unreadable_file", "table.csv.gz"),
        (gzip.compress(b"a,b\n" + b"1,2\n" * 9_000)[:-12], "cut.csv.gz", "unreadable_file", "cut"),
    ],
)
def test_a_bad_file_is_refused_and_leaves_nothing(server, content, filename, code, mention):
    before = set((server.folder / "data").glob("[fs]*/*"))
    assert_problem(upload(server, content, filename), 422, code, mention)
    assert set((server.folder / "data").glob("[fs]*/*")) == before


def test_an_upload_that_breaks_off_or_is_too_large_leaves_nothing(server):
    scratch, total = server.folder / "data/scratch", server.ok("GET", "/datasets")["total"]
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        head = (
            f"POST /datasets?filename=a.csv HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n"
        )
        connection.sendall(f"{head}Content-Length: 999\r\n\r\na,b\n1,2\n".encode())
        eventually(lambda: any(scratch.iterdir()))
    assert_problem(upload(server, iter([b"a\n" * 2**19] * 9)), 413, "body_too_large")
    eventually(lambda: not any(scratch.iterdir()))
    assert server.ok("GET", "/datasets")["total"] == total


def test_data_sets_are_listed_in_pages_and_deleted(server):
    ids = [upload(server, "a\n1\n", "../../a.csv").json()["id"] for _ in range(3)]
    first = server.ok("GET", "/datasets?limit=2")
    second = server.ok("GET", f"/datasets?limit=1&offset={first['next_offset']}")
    assert [item["id"] for item in first["items"] + second["items"]] == ids[::-1]
    server.ok("DELETE", f"/datasets/{ids[0]}")
    assert_problem(server.get(f"/datasets/{ids[0]}"), 404, "unknown_dataset")
    assert not list(server.folder.rglob(f"{ids[0]}*"))
