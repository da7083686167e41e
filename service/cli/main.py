import os
import sys
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer
from pydantic import TypeAdapter, ValidationError

from models.errors import InputError
from service.cli import backups, keys

app = typer.Typer(
    help="Learn what a treatment does to each user, and serve whom to treat.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(keys.app, name="keys")
app.add_typer(backups.app)
Port = Annotated[int, typer.Option(min=0, max=65_535)]
InputFile = Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="As for an upload.")]
Reading = Annotated[list[str] | None, typer.Option(help="An upload's option, as in decimal=comma.")]
ByArm = Annotated[list[str] | None, typer.Option(help="One number, or ARM=NUMBER for each arm.")]


@app.command()
def serve(
    host: str = "127.0.0.1",
    port: Port = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Serving processes.")] = 1,
    jobs: Annotated[bool, typer.Option(help="Run jobs too, in a child process.")] = True,
) -> None:
    """Serve the API. Creates and migrates the database."""
    from service.cli.processes import run_server

    run_server(host, port, workers, jobs=jobs)


@app.command()
def worker() -> None:
    """Run jobs only."""
    from service.cli.processes import run_worker

    run_worker()


@app.command()
def demo(
    port: Port = 8000,
    then_exit: Annotated[bool, typer.Option("--exit", help="Stop instead of serving on.")] = False,
) -> None:
    """Simulate a campaign, train on it through the API, and show some decisions."""
    from service.cli.demo import run_demo

    run_demo(port, then_exit=then_exit)


@app.command()
def train(
    file: InputFile,
    model: Annotated[str, typer.Option(help="The name to add a version to.")],
    treatment: Annotated[str, typer.Option(help="The column of assigned arms.")],
    outcome: Annotated[list[str], typer.Option(help="A column. May be repeated.")],
    feature: Annotated[list[str], typer.Option(help="A column. May be repeated.")],
    control: Annotated[str | None, typer.Option(help="The control's label.")] = None,
    randomized: bool = False,
    promote: bool = False,
    more: Annotated[str, typer.Option(help="Any other fields of POST /jobs, as JSON.")] = "{}",
    read: Reading = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the version as JSON.")] = False,
) -> None:
    """Train a version from a file, and show its leaderboard and verdict."""
    from service.cli.files import train_file

    fields = {"model": model, "treatment": treatment, "outcomes": outcome, "features": feature}
    others = {"control": control, "randomized": randomized, "promote": promote}
    extra = TypeAdapter(dict[str, Any]).validate_json(more)
    train_file(file, {**fields, **others, **extra}, read or [], as_json=as_json)


@app.command()
def score(
    file: InputFile,
    model: Annotated[str, typer.Option(help="`name`, `name@alias` or `name@3`.")],
    output: Annotated[Path, typer.Option(help="A .csv or .parquet file to write.")],
    price: Annotated[float | None, typer.Option(help="With --cost, gives decisions.")] = None,
    cost: ByArm = None,
    redemption_cost: ByArm = None,
    outcome: str | None = None,
    learner: str | None = None,
    keep: Annotated[
        list[str] | None, typer.Option(help="A column to copy. Default: user_id.")
    ] = None,
    read: Reading = None,
) -> None:
    """Write each row's effects, or decisions, to another file."""
    from service.cli.files import score_file

    fields = {"model": model, "price": price, "outcome": outcome, "learner": learner, "keep": keep}
    prices = [
        f"{name}{'.' * bool(sign)}{quote(arm)}={quote(amount)}"
        for name, entries in (("cost", cost), ("redemption_cost", redemption_cost))
        for arm, sign, amount in (entry.rpartition("=") for entry in entries or ())
    ]
    score_file(file, output, fields, prices, read or [])


def main() -> None:
    # Work is spread over our own threads. BLAS's would spin against them, and against serving.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"tauserve: {error}")
    except ValidationError as error:
        if error.title != "Settings":
            from service.errors import invalid

            sys.exit(f"tauserve: {invalid(error.errors())}")
        fault = error.errors()[0]
        sys.exit(f"tauserve: TAUSERVE_{str(fault['loc'][0]).upper()}: {fault['msg']}.")


if __name__ == "__main__":
    main()
