"""Uploading files of several shapes and formats, beside Polars reading them and writing Parquet.

python -m benchmarks.ingestion [--rows 5000000]
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl

from benchmarks.scaling import peak_bytes
from tests.server import Server

CHUNK = 250_000
READERS = {
    "csv": partial(pl.read_csv, try_parse_dates=True),
    "jsonl": pl.read_ndjson,
    "xlsx": partial(pl.read_excel, engine="openpyxl"),
}
OTHERS = [("csv", 10_000, 50), ("csv", 10_000, 2_000), ("jsonl", 200_000, 50), ("xlsx", 20_000, 50)]


def fifty_columns(rng: np.random.Generator, rows: int) -> pl.DataFrame:
    """25 of decimals, 15 of whole numbers, 7 of text, 2 of booleans and a date."""
    columns = {f"f{j}": rng.lognormal(size=rows).round(4) for j in range(25)}
    columns |= {f"n{j}": rng.poisson(3 * j + 1, rows) for j in range(15)}
    columns |= {f"c{j}": rng.choice(["north", "south", "east", "west"], rows) for j in range(7)}
    columns |= {f"b{j}": rng.random(rows) < 0.3 for j in range(2)}
    return pl.DataFrame(columns).with_columns(
        pl.selectors.starts_with("f1").clip(upper_bound=9).replace(9, None),
        day=pl.Series(rng.integers(20_000, 20_700, rows)).cast(pl.Date),
    )


def write_campaign(path: Path, rows: int, columns: int) -> None:
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, rows, CHUNK):
            parts = (fifty_columns(rng, min(CHUNK, rows - start)) for _ in range(columns // 50))
            table = pl.DataFrame(
                {f"{one.name}_{at}": one for at, part in enumerate(parts) for one in part}
            )
            if path.suffix == ".csv":
                table.write_csv(file, include_header=start == 0)
            elif path.suffix == ".jsonl":
                table.write_ndjson(file)
            else:
                book = openpyxl.Workbook()
                for row in (table.columns, *table.rows()):
                    book.active.append(row)
                book.save(file)


def seconds_of_each(server: Server, ending: str, rows: int, columns: int) -> tuple[float, float]:
    write_campaign(source := server.folder / f"campaign.{ending}", rows, columns)
    start = time.perf_counter()
    READERS[ending](source).write_parquet(server.folder / "polars.parquet")
    theirs, start = time.perf_counter() - start, time.perf_counter()
    with source.open("rb") as file:
        chunks = iter(partial(file.read, 2**20), b"")
        dataset = server.ok("POST", f"/datasets?filename={source.name}", content=chunks)
    assert (dataset["rows"], len(dataset["columns"])) == (rows, columns)
    return theirs, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    most = parser.parse_args().rows
    print("| File | Polars, s | tauserve over HTTP, s | × slower | The server's peak, GB |")
    for ending, rows, columns in [("csv", most // 5, 50), ("csv", most, 50), *OTHERS]:
        with tempfile.TemporaryDirectory() as name, Server(name, "--no-jobs") as server:
            # Both sides load their libraries on a first file.
            seconds_of_each(server, ending, 100, 50)
            theirs, mine = seconds_of_each(server, ending, rows, columns)
            peak = peak_bytes(server.process.pid) / 1e9
            print(
                f"| {ending}, {rows:,} × {columns:,} | {theirs:.3g} | {mine:.3g} | {mine / theirs:.1f} | {peak:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
