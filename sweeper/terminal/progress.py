"""Live progress: a bar on a terminal, and plain lines anywhere else."""

import sys
import time
from collections import deque
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from sweeper.analysis.wording import count, duration, printable
from sweeper.contract.secrets import scrub
from sweeper.planning.plan import Plan
from sweeper.scheduler.states import State

LINE_SECONDS = 10
WINDOW_SECONDS = 30


def say(message: str) -> None:
    print(printable(scrub(message)), file=sys.stderr, flush=True)


class LiveProgress:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._scheduled = 0  # trials, less those that were dropped
        self._finished = 0
        self._failed = 0
        self._steps = 0
        steps_are_known = not (plan.sampler.left or plan.space.sections.stop) and all(
            member.steps for member in plan.members
        )
        self._total_steps = plan.savings.left if steps_are_known else 0
        self._history: deque[tuple[float, int]] = deque()  # recent times, each with the steps by then
        self._warned: set[str] = set()
        self._began = self._printed = time.monotonic()
        console = Console(stderr=True)
        columns = (SpinnerColumn(), BarColumn(20), TextColumn("{task.description}"))
        self._bar = Progress(*columns, console=console, transient=True, refresh_per_second=4)
        self._live = console.is_terminal and bool(plan.members or plan.sampler.left)
        self._task = self._bar.add_task("starting Ray", total=1)

    @property
    def _total(self) -> int:
        """The trials to train, with those that a search with a cap has still to propose."""
        if self._plan.space.sections.search.trials == "endless":
            return self._scheduled
        return self._scheduled + self._plan.unproposed_points

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()
        if self._finished or self._failed or self._steps:
            say(f"{self._trials()} in {duration(time.monotonic() - self._began)}")

    def added(self, trials: int) -> None:
        self._scheduled += trials

    def changed(self, trial: str, state: State) -> None:
        match state:
            case State.FINISHED:
                self._finished += 1
            case State.FAILED:
                self._failed += 1
            case State.DROPPED:
                self._scheduled -= 1
        self._show()

    def stepped(self, steps: int) -> None:
        now = time.monotonic()
        self._steps += steps
        if self._steps:
            self._history.append((now, self._steps))
            while now - self._history[0][0] > WINDOW_SECONDS:
                self._history.popleft()
        self._show()

    def warned(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            say(f"warning: {message}")

    def informed(self, message: str) -> None:
        say(message)

    def _trials(self) -> str:
        failed = f", {self._failed:,} failed" if self._failed else ""
        return f"{self._finished:,} of {count(self._total, 'trial')} done{failed}"

    def _show(self) -> None:
        now = time.monotonic()
        parts = [self._trials()]
        if self._total_steps:
            share = min(1, self._steps / self._total_steps)
        else:
            share = (self._finished + self._failed) / max(self._total, 1)
        if len(self._history) > 1:
            (then, before), (latest, steps) = self._history[0], self._history[-1]
            rate = (steps - before) / max(latest - then, 1e-3)
            parts.append(f"{rate:,.0f} steps/s")
            if self._total_steps and rate:
                parts.append(f"{duration((1 - share) * self._total_steps / rate)} left")
        if not self._total_steps and share:
            parts.append(f"{duration((now - self._began) * (1 / share - 1))} left")
        if self._live:
            self._bar.update(self._task, completed=share, description=", ".join(parts))
        elif now - self._printed >= LINE_SECONDS:
            self._printed = now
            say(", ".join(parts))
