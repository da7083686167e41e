import os
import sys
from typing import Annotated

import typer
from pydantic import ValidationError

from models.errors import InputError
from service.cli import keys

app = typer.Typer(
    help="Learn what a treatment does to each user, and serve whom to treat.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(keys.app, name="keys")
Port = Annotated[int, typer.Option(min=0, max=65_535)]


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


def main() -> None:
    # Work is spread over our own threads. BLAS's would spin against them, and against serving.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    try:
        app()
    except InputError as error:
        sys.exit(f"tauserve: {error}")
    except ValidationError as error:
        if error.title != "Settings":
            raise
        fault = error.errors()[0]
        sys.exit(f"tauserve: TAUSERVE_{str(fault['loc'][0]).upper()}: {fault['msg']}.")


if __name__ == "__main__":
    main()
