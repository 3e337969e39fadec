"""python -m benchmarks"""

import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def main(context: typer.Context) -> None:
    """Time sweeper beside stock tools. With no command, every row that needs no GPU: about 12 minutes."""
    for row in () if context.invoked_subcommand else ("waits", "trivial", "step", "entropy", "module"):
        print(f"\n## {row}\n", flush=True)
        subprocess.run([sys.executable, "-m", "benchmarks", row], check=True)


@app.command()
def waits() -> None:
    """Help, errors, plans, results and the other commands, small and large."""
    from benchmarks.waits import show

    show()


@app.command()
def trivial(trials: int = 1000) -> None:
    """Trivial trials of 100 reports each, whole command, beside Ray Tune with its MLflow callback."""
    from benchmarks.trivial import show

    show(trials)


@app.command()
def entropy(overrides: Annotated[list[str] | None, typer.Option("--set")] = None) -> None:
    """The laptop's entropy sweep, whole command, beside a script for stock Ray Tune."""
    from benchmarks.entropy import show

    show(overrides or [])


@app.command()
def step(
    shape: Annotated[
        list[str] | None, typer.Option(help="paper or laptop. By default both on a GPU.")
    ] = None,
    compile: Annotated[
        bool, typer.Option(help="Also time torch.compile, which needs a C++ compiler.")
    ] = True,
    seconds: Annotated[float, typer.Option(help="Of timing, for each way.")] = 3,
) -> None:
    """The recycling paper's training step: data, forward, backward and AdamW."""
    from sweeper.worker.device import environment

    if not environment(1).items() <= os.environ.items():  # every way gets the allocator that a worker has
        os.execve(sys.executable, sys.orig_argv, os.environ | environment(1))

    from benchmarks.step import compare

    compare(shape, compile, seconds)


@app.command()
def gpu(
    rehearse: Annotated[
        bool, typer.Option(help="At a tiny size on the CPU, which measures nothing.")
    ] = False,
    only: Annotated[list[str] | None, typer.Option(help="The rows whose names have this.")] = None,
) -> None:
    """Every row that needs a GPU: the papers' steps, the recycling study, and the share of evaluation."""
    from benchmarks.gpu import show

    raise typer.Exit(0 if show(rehearse, only or []) else 1)


@app.command()
def module(
    steps: Annotated[int, typer.Option(help="Of each trial.")] = 20_000,
    rates: Annotated[int, typer.Option(help="Learning rates, each crossed with every seed.")] = 16,
    seeds: int = 4,
    layers: Annotated[int, typer.Option(help="Hidden ones.")] = 2,
    width: int = 32,
    cores: int = 2,
) -> None:
    """A sweep of a small MLP, whole command, beside stock Ray Tune with reused actors."""
    from benchmarks.module import show

    show(steps, rates, seeds, layers, width, cores)


@app.command()
def search(seeds: int = 30, budget: int = 100, batch: int = 5) -> None:
    """sweeper's TPE beside Optuna's own, on standard test functions."""
    from benchmarks.search import show

    show(seeds, budget, batch)


@app.command()
def faults(
    runs: int = 200,
    first: Annotated[int, typer.Option(help="The first run's seed.")] = 0,
    only: Annotated[
        list[str] | None, typer.Option(help="Only the seeds whose fault's name has this.")
    ] = None,
    jobs: Annotated[int, typer.Option(help="Runs at once.")] = 2,
) -> None:
    """Harm a running sweep, run it again, and check that nothing is lost or doubled."""
    from benchmarks.faults import show

    raise typer.Exit(0 if show(range(first, first + runs), only or [], jobs) else 1)


@app.command()
def verdicts(sweeps: Annotated[int, typer.Option(help="Simulated for each scenario.")] = 10_000) -> None:
    """How often the verdicts on claims are wrong."""
    from benchmarks.verdicts import show

    show(sweeps)


@app.command()
def report(
    keep: Annotated[Path | None, typer.Option(help="A new folder in which to leave it.")] = None,
) -> None:
    """The report of 2,000 trials of 10,000 points each."""
    from benchmarks.report import show

    show(keep)


@app.command()
def schedule(seconds: Annotated[float, typer.Option(help="That each trial sleeps.")] = 30) -> None:
    """How near the best possible schedule a donor and its recipients come, on 16 declared GPUs."""
    from benchmarks.schedule import show

    show(seconds)


app()
