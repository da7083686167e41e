import json
import os
import subprocess

import polars as pl
import pytest

from tests.server import COMMAND
from tests.service.conftest import shop_table

ODD = {"segment": "*", "age": "^年齢, [y]$"}


@pytest.fixture(scope="module")
def tauserve(tmp_path_factory):
    folder = tmp_path_factory.mktemp("command_line")

    def run(*arguments):
        environment = os.environ | {"TAUSERVE_DATA_DIR": "state"}
        return subprocess.run(
            [COMMAND, *arguments], cwd=folder, env=environment, capture_output=True, text=True
        )

    run.folder = folder
    return run


def test_a_spreadsheets_export_is_trained_on_and_scored_with_no_server(tauserve):
    table = (
        shop_table(300)
        .with_columns(pl.col("group").replace({"coupon": "=HYPERLINK(1)"}))
        .rename(ODD)
    )
    text = "Spring campaign\n" + table.write_csv(separator=";", decimal_comma=True)
    (tauserve.folder / "export.csv").write_bytes(text.encode("utf-16"))
    roles = [
        "--treatment",
        "group",
        "--outcome",
        "spend",
        *(f"--feature={name}" for name in ODD.values()),
    ]
    refused = tauserve("train", "export.csv", "--model", "m", *roles)
    assert (refused.returncode, "`control`" in refused.stderr, "Traceback" in refused.stderr) == (
        1,
        True,
        False,
    )
    more = [
        "--control",
        "holdout",
        "--randomized",
        "--more",
        '{"learners": ["linear_dml"]}',
        "--json",
    ]
    version = json.loads(tauserve("train", "export.csv", "--model", "m", *roles, *more).stdout)
    assert [feature["name"] for feature in version["features"]] == list(ODD.values())
    prices = ["--price", "1", "--cost", "ad=99", "--cost", "=HYPERLINK(1)=6", "--keep", "*"]
    for output in ("out.csv", "out.parquet"):
        assert (
            tauserve("score", "export.csv", "--model", "m", "--output", output, *prices).returncode
            == 0
        )
    exact, for_spreadsheet = (
        pl.read_parquet(tauserve.folder / "out.parquet"),
        pl.read_csv(tauserve.folder / "out.csv"),
    )
    assert set(zip(exact.to_series(), exact["arm"], strict=True)) == {
        ("persuadable", "=HYPERLINK(1)"),
        ("loyal", "holdout"),
        ("sleeping", "holdout"),
    }
    assert set(for_spreadsheet["arm"]) == {"'=HYPERLINK(1)", "holdout"}
    assert for_spreadsheet["gain"].equals(exact["gain"])
