"""Trains from a file and scores one, with no server running."""

import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
from rich.console import Console
from rich.table import Table

from models.errors import InputError
from service.cli.processes import exit_on_sigterm, prepare
from service.datasets import store
from service.datasets.options import ReadingOptions
from service.datasets.reading import write_parquet
from service.installation import Installation
from service.jobs import queue
from service.jobs.supervisor import supervising
from service.registry.references import Reference
from service.registry.store import version_details
from service.serving.query import read_query
from service.serving.scores import ScoresSpec, scored_batches
from service.training.specs import TrainingSpec, training_problem

# A spreadsheet runs a cell that starts with one of these.
_FORMULA = r"^([=+\-@\t\r])"


def _add(installation: Installation, file: Path, reading: list[str]) -> dict[str, Any]:
    """`reading` has the upload's options, each as NAME=VALUE."""
    pairs = [option.partition("=")[::2] for option in reading]
    options = dict(pairs) | {
        "filename": file.name,
        "type": [v for name, v in pairs if name == "type"],
    }
    return store.add_dataset(installation, file, ReadingOptions.model_validate(options))


def train_file(file: Path, fields: dict[str, Any], reading: list[str], *, as_json: bool) -> None:
    exit_on_sigterm()
    spec = TrainingSpec.model_validate(fields | {"dataset": ""})
    installation, console = (
        prepare("warning"),
        Console(highlight=False, markup=False, stderr=as_json),
    )
    dataset = _add(installation, file, reading)
    console.print(*dataset["assumed"], sep="\n")
    spec = spec.model_copy(update={"dataset": dataset["id"]})
    try:
        job = queue.submit(
            installation.database,
            "train",
            spec.model_dump(mode="json"),
            None,
            lambda: training_problem(installation, spec)[1],
        )
    except InputError:
        store.delete_dataset(installation, dataset["id"])
        raise
    job = _wait(installation, job, console)
    if job["status"] != "succeeded":
        raise InputError(
            "job_failed", job["error"]["detail"] if job["error"] else "The job was cancelled."
        )
    with installation.database.read() as connection:
        version = version_details(
            connection, Reference("model", spec.model, job["result"]["version"])
        )
    if as_json:
        print(json.dumps(job["result"] | version, default=str))
        return
    board = Table("Outcome", "Candidate", "Score", "Weight", box=None)
    for line in version["leaderboard"]:
        board.add_row(line["outcome"], line["id"], f"{line['score']:.6g}", f"{line['weight']:.0%}")
    console.print(
        board, *(f"\n{verdict['summary']}" for verdict in version["verdict"].values()), sep="\n"
    )
    console.print(*(f"Warning: {warning['detail']}" for warning in version["warnings"]), sep="\n")
    console.print(f"Stored as {spec.model}@{version['version']}.")


def _wait(installation: Installation, job: dict[str, Any], console: Console) -> dict[str, Any]:
    with supervising(installation), console.status("Training") as status:
        try:
            while job["status"] in queue.ACTIVE:
                status.update(f"Training: {job['progress']:.0%}")
                time.sleep(0.1)
                with installation.database.read() as connection:
                    job = queue.get_job(connection, job["id"])
        except KeyboardInterrupt:
            with installation.database.write() as connection:
                queue.cancel(connection, job["id"])
            raise
    return job


def score_file(
    file: Path, output: Path, fields: dict[str, Any], prices: list[str], reading: list[str]
) -> None:
    """`prices` are as in a query: `cost=1`, or `cost.ARM=1`."""
    if output.suffix.lower() not in (".csv", ".parquet") or output.resolve() == file.resolve():
        raise InputError("bad_output", "--output must be another file, ending in .csv or .parquet.")
    installation, priced = (
        prepare("warning"),
        read_query("&".join(prices).encode(), features=False)[0],
    )
    dataset, draft = _add(installation, file, reading), output.with_name(f"{output.name}.part")
    try:
        spec = ScoresSpec.model_validate(fields | priced | {"dataset": dataset["id"]})
        batches = scored_batches(installation, spec, 65_536)[1]
        (_write_csv if output.suffix.lower() == ".csv" else write_parquet)(batches, draft)
        draft.replace(output)
    finally:
        draft.unlink(missing_ok=True)
        store.delete_dataset(installation, dataset["id"])
    print(*dataset["assumed"], f"Wrote {dataset['rows']:,} rows to {output}.", sep="\n")


def _write_csv(batches: Iterator[pl.DataFrame], target: Path) -> None:
    with target.open("wb") as file:
        for number, batch in enumerate(batches):
            names = [re.sub(_FORMULA, r"'\1", name) for name in batch.columns]
            batch.columns = [str(at) for at in range(batch.width)]
            text = pl.selectors.string(include_categorical=True).cast(pl.String)
            batch = batch.with_columns(text.str.replace(_FORMULA, "'$1"))
            batch.columns = names
            batch.write_csv(file, include_header=number == 0, include_bom=number == 0)
