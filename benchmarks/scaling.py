"""A default job's time and memory as its rows grow tenfold.

python -m benchmarks.scaling [--rows 1000000] [--features 50]
"""

import argparse
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.shapes import as_parquet, campaign
from tests.server import Server


def peak_bytes(pid: int) -> int:
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])


def measure(rows: int, features: int) -> tuple[float, int, int]:
    """Seconds, and the peaks of the job's process and of the server, which checks the job."""
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        for size in (1_000, rows):
            table, roles = campaign(size, features)
            dataset = server.ok("POST", "/datasets?filename=c.parquet", content=as_parquet(table))
            del table
            start, peak = time.perf_counter(), 0
            job = server.ok("POST", "/jobs", json={"model": "m", "dataset": dataset["id"]} | roles)
            while job["status"] in ("queued", "running"):
                # A process that ran a large job is replaced as soon as it ends.
                peak = max(
                    peak,
                    *(peak_bytes(c.pid) for c in psutil.Process(server.process.pid).children()),
                )
                job = server.ok("GET", f"/jobs/{job['id']}?wait=0.2")
            assert job["status"] == "succeeded", job["error"]
        return time.perf_counter() - start, peak, peak_bytes(server.process.pid)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--features", type=int, default=50)
    options = parser.parse_args()
    print(
        "| Rows × features | Seconds | The job's peak, MB | × the table as float64 | The server's peak, MB |"
    )
    for rows in (options.rows // 10, options.rows):
        seconds, job, server = measure(rows, options.features)
        print(
            f"| {rows:,} × {options.features} | {seconds:.1f} | {job / 1e6:,.0f} | {job / (8 * rows * options.features):.1f} | {server / 1e6:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
