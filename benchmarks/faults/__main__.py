"""Injects one fault, prints its counts, and fails if any that must be zero is not.

python -m benchmarks.faults FAULT [--cluster] [--size N]
"""

import argparse
import sys
import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from benchmarks.faults.aliases import aliases
from benchmarks.faults.endurance import soak, training
from benchmarks.faults.full_disk import full_disk
from benchmarks.faults.kills import kills
from benchmarks.faults.outage import outage
from benchmarks.faults.race import race
from tests.server import on_cluster

FAULTS = {
    "kills": kills,
    "race": race,
    "aliases": aliases,
    "outage": outage,
    "freeze": partial(outage, frozen=True),
    "full_disk": full_disk,
    "training": training,
    "soak": soak,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fault", choices=FAULTS)
    parser.add_argument("--cluster", action="store_true", help="On PostgreSQL and Dask.")
    parser.add_argument(
        "--size", type=int, nargs=1, default=[], help="Kills, jobs, moves, rows or seconds."
    )
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        on_cluster() if options.cluster else nullcontext(),
    ):
        counts = FAULTS[options.fault](Path(folder), *options.size)
    for name, count in (counts.done | counts.faults).items():
        print(f"{name}: {count}")
    sys.exit(any(counts.faults.values()))


if __name__ == "__main__":
    main()
