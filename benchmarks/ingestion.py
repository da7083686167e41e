"""Uploading a large CSV file, beside Polars reading it and writing Parquet.

python -m benchmarks.ingestion [--rows 5000000]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from tests.server import Server

CHUNK = 250_000


def write_campaign(path: Path, rows: int) -> None:
    """50 columns: 25 of decimals, 15 of whole numbers, 7 of text, 2 of booleans and a date."""
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, rows, CHUNK):
            columns = {f"f{j}": rng.lognormal(size=CHUNK).round(4) for j in range(25)}
            columns |= {f"n{j}": rng.poisson(3 * j + 1, CHUNK) for j in range(15)}
            columns |= {
                f"c{j}": rng.choice(["north", "south", "east", "west"], CHUNK) for j in range(7)
            }
            columns |= {f"b{j}": rng.random(CHUNK) < 0.3 for j in range(2)}
            table = pl.DataFrame(columns).with_columns(
                pl.selectors.starts_with("f1").clip(upper_bound=9).replace(9, None),
                day=pl.Series(rng.integers(20_000, 20_700, CHUNK)).cast(pl.Date),
            )
            table.write_csv(file, include_header=start == 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    most = parser.parse_args().rows
    print("| Rows | File, MB | Polars, s | tauserve over HTTP, s | Ratio | The server's peak, MB |")
    for rows in (most // 5, most):
        with tempfile.TemporaryDirectory() as name, Server(name, "--no-jobs") as server:
            source = Path(name, "campaign.csv")
            write_campaign(source, rows)
            start = time.perf_counter()
            pl.read_csv(source, try_parse_dates=True).write_parquet(Path(name, "polars.parquet"))
            theirs, start = time.perf_counter() - start, time.perf_counter()
            with source.open("rb") as file:
                chunks = iter(lambda file=file: file.read(2**20), b"")
                dataset = server.ok("POST", "/datasets?filename=campaign.csv", content=chunks)
            mine = time.perf_counter() - start
            assert dataset["rows"] == rows
            peak = (
                Path(f"/proc/{server.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
            )
            size = source.stat().st_size / 1e6
            print(
                f"| {rows:,} | {size:,.0f} | {theirs:.1f} | {mine:.1f} | {mine / theirs:.2f} | {int(peak) / 1e3:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
