"""The command line. Each command imports what it uses, so that `--help` is instant."""

import atexit
import gc
import os
import shlex
import signal
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from sweeper.contract.errors import InputError

if TYPE_CHECKING:
    from sweeper.conduct import Answer

app = typer.Typer(
    help="Sweeps of many small models: one YAML file in, curves in MLflow and an answer out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

File = Annotated[str, typer.Argument(help="A search space: a path, or the name of a shipped one.")]
Name = Annotated[str, typer.Argument(help="The sweep's name: NAME, or NAME@SCALE.")]
Scale = Annotated[str | None, typer.Option(help="One of the file's scales, such as paper.")]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set a field or a section's key. A list makes an axis."),
]


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


@app.command()
def run(file: File, scale: Scale = None, overrides: Set = None) -> None:
    """Do what is missing of a sweep, then print the answer."""
    from sweeper import conduct
    from sweeper.terminal.progress import say

    try:
        answer = conduct.run(file, scale, overrides or ())
    except KeyboardInterrupt:
        say("Interrupted. The same command goes on from the checkpoints.")
        raise typer.Exit(130) from None
    _print(answer)
    if any(
        answer.results.outcome(id).status not in ("done", "diverged") for id in answer.results.sweep.trials
    ):
        raise typer.Exit(1)


@app.command()
def plan(
    file: File,
    scale: Scale = None,
    overrides: Set = None,
    json: Annotated[bool, typer.Option("--json", help="Print every point and trial.")] = False,
    measure: Annotated[bool, typer.Option("--measure", help="Time a few steps, for the estimate.")] = False,
) -> None:
    """Show what would run, what is stored already, and what it would cost."""
    from pydantic_core import to_json

    from sweeper import conduct
    from sweeper.terminal.plan import as_data, describe

    found = conduct.plan(file, scale, overrides or (), measure)
    print(to_json(as_data(*found), inf_nan_mode="strings").decode() if json else describe(*found))


@app.command()
def results(
    name: Name,
    format: Format = Format.TABLE,
    curves: Annotated[bool, typer.Option("--curves", help="Add every point of every curve.")] = False,
) -> None:
    """Print a row for each point of a sweep."""
    from sweeper import conduct
    from sweeper.terminal import answer

    answer.write(conduct.results(name), format, curves)


@app.command()
def report(name: Name) -> None:
    """Write a sweep's report again, also while it runs."""
    from sweeper import conduct

    _print(conduct.report(name))


@app.command()
def ui(
    name: Annotated[str | None, typer.Argument(help="The sweep whose runs to compare.")] = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    browser: Annotated[bool, typer.Option(help="Open the page, as well as print its address.")] = True,
) -> None:
    """Serve MLflow on this machine alone, at the comparison of a sweep's runs."""
    from sweeper import conduct

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    conduct.ui(name, port, browser)


def _print(answer: "Answer") -> None:
    from sweeper.terminal.answer import claims, summary

    name = shlex.quote(answer.results.sweep.name)
    print(f"\n{summary(answer.results)}\n")
    if answer.verdicts:
        print(f"{claims(answer.verdicts)}\n")
    if answer.page:
        print(f"The report:   {answer.page}")
    print(f"Every trial:  sweeper results {name}")
    plain = "" if os.environ.get("MLFLOW_TRACKING_URI") else "  (or a plain mlflow ui)"
    print(f"The curves:   sweeper ui {name}{plain}")


def main() -> None:
    # Importing torch, Ray and MLflow makes millions of lasting objects. Searching them for garbage, as
    # they are made and again at exit, would add well over a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="sweeper")
    except InputError as error:
        from sweeper.terminal.progress import say

        say(str(error))
        sys.exit(2)
