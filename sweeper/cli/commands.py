"""The command line. Each command imports what it uses, so that `--help` is instant."""

import gc
import json
import os
import re
import shlex
import sys
from contextlib import suppress
from enum import StrEnum
from glob import escape, glob
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sweeper.contract.errors import InputError

if TYPE_CHECKING:
    from sweeper.driver.publish import Answer

app = typer.Typer(
    help="Sweeps of many small models: one YAML file in, curves in MLflow and an answer out.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

DASHBOARD = "RAY_API_SERVER_ADDRESS"


def _files(incomplete: str) -> list[str]:
    from sweeper.space.load import shipped

    return [*glob(f"{escape(incomplete)}*.y*ml"), *glob(f"{escape(incomplete)}*/"), *shipped()]  # noqa: PTH207


def _names() -> list[str]:
    from sweeper.store.store import Store

    return Store().sweeps.names()


File = Annotated[
    str, typer.Argument(help="A search space: a path, or the name of a shipped one.", autocompletion=_files)
]
Name = Annotated[str, typer.Argument(help="The sweep's name: NAME, or NAME@SCALE.", autocompletion=_names)]
Scale = Annotated[str | None, typer.Option(help="One of the file's scales, such as paper.")]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set a field or a section's key. A list makes an axis."),
]


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("sweeper"))
        raise typer.Exit


@app.callback()
def options(
    _: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None: ...


@app.command()
def run(
    file: File,
    scale: Scale = None,
    overrides: Set = None,
    address: Annotated[
        str | None, typer.Option(help="A cluster that this is a node of: auto, or HOST:6379.")
    ] = None,
) -> None:
    """Do what is missing of a sweep, then print the answer."""
    from sweeper.driver import run as driver
    from sweeper.space.load import load

    answer = driver.run(load(file, scale, overrides or ()), address)
    _print(answer)
    if not answer.results.ended:
        raise typer.Exit(1)


@app.command()
def plan(
    file: File,
    scale: Scale = None,
    overrides: Set = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every point and trial.")] = False,
    measure: Annotated[bool, typer.Option("--measure", help="Time a few steps, for the estimate.")] = False,
) -> None:
    """Show what would run, what is stored already, and what it would cost."""
    from pydantic_core import to_json

    from sweeper import api
    from sweeper.terminal.plan import as_data, describe

    gc.disable()  # all that a plan makes lasts until the command ends
    preview = api.preview(file, scale, overrides or (), measure)
    if as_json:
        print(to_json(as_data(*preview), inf_nan_mode="strings").decode())
    else:
        print(describe(*preview))


@app.command()
def results(
    name: Name,
    format: Format = Format.TABLE,
    curves: Annotated[bool, typer.Option("--curves", help="Add every point of every curve.")] = False,
    earlier: Annotated[
        bool, typer.Option("--earlier", help="The points it had before its file changed.")
    ] = False,
) -> None:
    """Print a row for each point of a sweep."""
    from sweeper import api
    from sweeper.terminal import answer

    answer.write(api.read_results(name, earlier), format, curves)


@app.command()
def report(name: Name) -> None:
    """Write a sweep's report again, also while it runs."""
    from sweeper import api

    print("This reads the store alone. If the search space has changed, `run` it again.", file=sys.stderr)
    _print(api.republish(name))


@app.command()
def ui(
    name: Annotated[
        str | None, typer.Argument(help="The sweep whose runs to compare.", autocompletion=_names)
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    browser: Annotated[bool, typer.Option(help="Open the page, as well as print its address.")] = True,
) -> None:
    """Serve MLflow on this machine alone, at the comparison of a sweep's runs."""
    from sweeper.cli.ui import serve

    serve(name, port, browser)


@app.command()
def submit(
    file: File,
    address: Annotated[
        str, typer.Option(envvar=DASHBOARD, help="The cluster's dashboard: http://HOST:8265.")
    ],
    scale: Scale = None,
    overrides: Set = None,
) -> None:
    """Send a sweep and its code to a cluster. This machine may then disconnect."""
    from sweeper import api

    name = api.submit(file, address, scale=scale, set=overrides or ())
    if submission := api.submission(name):
        print(f"{name} is the job {submission.job}. Follow it with: sweeper status {shlex.quote(name)}")


@app.command("list")
def list_sweeps() -> None:
    """Show the sweeps in the store."""
    from sweeper.store.store import Store
    from sweeper.terminal.status import listing

    print(listing(Store()))


@app.command()
def status(name: Name) -> None:
    """Show how far a sweep has come, and what is running or has failed."""
    from sweeper import api

    print(api.status(name))


@app.command()
def logs(
    name: Name,
    follow: Annotated[bool, typer.Option("--follow", help="Until it ends, with its exit status.")] = False,
) -> None:
    """Print the output of a submitted sweep, or else of a sweep's scripts."""
    from sweeper import api
    from sweeper.analysis.wording import printable
    from sweeper.contract.secrets import scrub

    for text in api.stream_logs(name, follow):
        print(printable(scrub(re.sub(r"\x1b\[[\d;]*m", "", text))), end="", flush=True)
    if follow and not api.read_results(name).ended:
        raise typer.Exit(1)


@app.command()
def outputs(
    trial: Annotated[str, typer.Argument(help="A trial's id.")],
    folder: Annotated[Path | None, typer.Argument(help="A new or empty one. By default, the id.")] = None,
    step: Annotated[int | None, typer.Option(help="The weights that were kept at this step.")] = None,
    sweep: Annotated[str | None, typer.Option(help="As this sweep has stopped it.")] = None,
) -> None:
    """Copy a trial's files out of the store."""
    from sweeper import api

    print(api.outputs(trial, folder or Path(trial), step=step, sweep=sweep))


@app.command("gc")
def collect_garbage(
    forget: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Give up this sweep too.", autocompletion=_names)
    ] = None,
    earlier: Annotated[bool, typer.Option("--earlier", help="Give up sweeps' earlier points too.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Remove without asking.")] = False,
) -> None:
    """Show the store's size by sweep, and remove what no sweep needs."""
    from sweeper.store import garbage
    from sweeper.store.store import Store
    from sweeper.terminal.usage import describe, freed

    store, names = Store(), forget or []
    for name in names:
        if store.drivers(store.sweeps.get(name).name):
            raise InputError(f"{name} is running. Stop it first.")
    survey = garbage.survey(store, names, earlier)
    print(describe(survey, names), flush=True)
    if (survey.garbage or names) and (yes or _confirmed()):
        print(freed(garbage.collect(store, survey, names, earlier)))


def _confirmed() -> bool:
    with suppress(typer.Abort):  # there is no one to ask
        if typer.confirm("Remove it?", err=True):
            return True
    print("Nothing was removed. --yes removes it without asking.", file=sys.stderr)
    return False


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path()) -> None:
    """Write a small search space and trainable to start from."""
    from sweeper import starter

    print(f"Now run: sweeper run {shlex.quote(str(starter.write(folder)))}")


@app.command()
def schema(
    trainable: Annotated[
        str | None, typer.Argument(help="A module or .py file, to include its fields.")
    ] = None,
) -> None:
    """Print a JSON Schema of search spaces, for an editor."""
    from sweeper import api

    print(json.dumps(api.schema(trainable), indent=1))


@app.command()
def stop(name: Name) -> None:
    """Have a sweep checkpoint and end, wherever it runs. Running it again goes on from there."""
    from sweeper import api

    print(f"{name} is stopping." if api.stop(name) else f"{name} is not running.")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def node(
    context: typer.Context,
    accelerator: Annotated[str | None, typer.Option(help="Offer only this GPU type or MIG profile.")] = None,
) -> None:
    """Start a node of a cluster, with its MIG instances as GPUs. Other options go to `ray start`."""
    from sweeper.cluster.node import start

    start(context.args, accelerator)


@app.command()
def doctor(address: Annotated[str | None, typer.Option(envvar=DASHBOARD, help="A cluster.")] = None) -> None:
    """Check the devices, the kernels, the store, MLflow and the cluster."""
    from sweeper.cli.doctor import examine

    passed = True
    for finding in examine(address):
        print(f"{'ok' if finding.passed else 'FAULT':<7}{finding.part:<9}{finding.message}", flush=True)
        passed &= finding.passed
    raise typer.Exit(0 if passed else 1)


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
