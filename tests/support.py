"""What tests of several parts share."""

import json
import math
import os
import subprocess
import sys
import tempfile
import textwrap
from array import array
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.fx.experimental.proxy_tensor import make_fx

import sweeper
from sweeper.analysis.results import Results
from sweeper.contract.trial import Curve
from sweeper.driver.dispatcher import Dispatcher
from sweeper.driver.search_controller import SearchController
from sweeper.host import scratch
from sweeper.planning import slots
from sweeper.planning.placement import place
from sweeper.planning.plan import make_plan
from sweeper.space.load import load
from sweeper.store.store import Store
from sweeper.worker.runner import JobRunner

ROOT = Path(__file__).parent.parent
SST = ROOT.parent / "shared" / "data" / "sst"


class Project:
    """A user's folder, and the real command run in it."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def start(self, *arguments, env=(), **options):
        command = [sys.executable, "-m", "sweeper", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=os.environ | dict(env), **pipes, **options)

    def sweeper(self, *arguments, status=0, env=()):
        process = self.start(*arguments, env=env)
        try:
            out, err = process.communicate(timeout=600)
        finally:
            process.kill()
        assert process.returncode == status, out + err
        return subprocess.CompletedProcess(arguments, status, out, err)

    def rows(self, name):
        return json.loads(self.sweeper("results", name, "--format", "json", "--curves").stdout)

    def plan(self, file, *overrides, scale=None):
        store = Store(str(self.folder / "sweeps"), create=True)
        return make_plan(load(file, scale, ["resources.gpu=0", *overrides]), store)

    def train(self, file, *overrides, scale=None):
        """The real scheduler, jobs and store, one job after another in this process and without Ray."""
        with self.dispatching(file, *overrides, scale=scale) as (dispatcher, log):
            while not (dispatcher.is_done or dispatcher.gave_up):
                dispatcher.tick(1)
                if dispatcher.outbox:
                    job = dispatcher.outbox.popleft()
                    dispatcher.update(job.number, JobRunner(job).run())
        return log

    @contextmanager
    def dispatching(self, file, *overrides, scale=None):
        """A dispatcher for the test to run the jobs of, and the log of its progress."""
        log = Log()
        log.plan = plan = self.plan(file, *overrides, scale=scale)
        log.placement = place(plan, slots.local(plan.space))
        search = SearchController(plan, log.placement, log.warned, lambda sweep: None)
        search.start()
        with plan.store.lease(plan.space.name) as lease, scratch.folder() as folder:
            yield Dispatcher(plan, log.placement, search, lease, folder, log, lambda trial, state: None), log

    def mlflow(self):
        from mlflow import MlflowClient

        return MlflowClient(f"sqlite:///{self.folder / 'mlflow.db'}")


class Log:
    """What a sweep told its progress display."""

    def __init__(self):
        self.steps, self.warnings, self.notices, self.statuses = 0, [], [], {}

    def added(self, trials):
        pass

    def changed(self, trial, status):
        self.statuses[trial] = status

    def stepped(self, steps):
        self.steps += steps

    def warned(self, message):
        self.warnings.append(message)

    def informed(self, message):
        self.notices.append(message)


def make_stack(module, settings, folder, base=None, needs=None, device="cpu"):
    """A stack of `base` with each of `settings` laid over it, outside the engine."""
    configs = [
        module.Config.model_validate(sweeper.Config.nest(s, sweeper.Config.nest(base or {})))
        for s in settings
    ]
    trials = [sweeper.Trial(Path(tempfile.mkdtemp(dir=folder)), needs or {}, device) for _ in configs]
    return module.Stack(configs, trials)


def record(stack):
    """Take a step as a GPU would, and return its replay."""
    stack.optimizer.paged = False
    return torch.no_grad()(make_fx(lambda: stack.train_step())())


def curves(trial):
    return {name: list(zip(curve.steps, curve.values, strict=True)) for name, curve in trial.curves.items()}


def values(trial):
    return [value for name in sorted(trial.curves) for value in trial.curves[name].values]


TINY_REGRESSION = {
    "task": {"dim": 3, "pairs": 8, "pool": 32},
    "model": {"layers": 3, "heads": 2, "width": 16, "dropout": 0.1, "weight_std": 0.2},
    "train": {"steps": 50, "batch": 8, "lr": 1e-3, "eval_every": 20, "test_sequences": 24, "log_every": 7},
}

# A stacked trainable that is quick, and whose every number can be worked out by hand.
COUNTER = """
import os
import time
from contextlib import contextmanager
from pathlib import Path

import sweeper


class Config(sweeper.Config):
    rate: float = 1
    steps: int = 10
    switch: int = 0  # until this step the rate is 100
    seed: int = 0
    parent: float | None = None  # the rate of a trial whose total this one starts from
    fault: str = ""
    pause: float = 0


def needs(config):
    if config.parent is None:
        return {}
    return {"parent": sweeper.Need(__name__, {"rate": config.parent, "fault": "raise" * (config.parent < 0)})}


class Stack(sweeper.Stack):
    def __init__(self, configs, trials):
        super().__init__(configs, trials)
        self.totals = [float((t.needs["parent"] / "total").read_text()) if t.needs else 0.0 for t in trials]

    def advance(self, start, stop):
        for step in range(start + 1, stop + 1):
            time.sleep(self.configs[0].pause)
            for member, (config, trial) in enumerate(zip(self.configs, self.trials)):
                if step == 5 and config.fault == "raise":
                    raise RuntimeError("as asked")
                if step == 5 and config.fault == "crash":
                    os._exit(1)
                self.totals[member] += 100 if step <= config.switch else config.rate
                broken = step == 5 and config.fault == "diverge"
                trial.report({"loss": float("nan") if broken else self.totals[member]}, step)
                with open("steps.log", "a") as log:
                    print(trial.id, step, os.getpid(), file=log)

    def state(self, member):
        return self.totals[member]

    def load(self, member, state):
        self.totals[member] = state

    def finish(self):
        for trial, total in zip(self.trials, self.totals):
            (trial.outputs / "total").write_text(str(total))

    @classmethod
    def steps(cls, config):
        return config.steps

    @classmethod
    def shape(cls, config):
        return config.pause

    @classmethod
    def prefixes(cls, config):
        whole = config.model_copy(update={"steps": 0})
        early = whole.model_copy(update={"rate": 0.0, "switch": -1})
        first = [sweeper.Prefix(min(config.switch, config.steps), early)] * bool(config.switch)
        return first + [sweeper.Prefix(config.steps, whole)] * (config.switch < config.steps)
"""


def stored_sweep(project, text, make, *overrides):
    """A sweep of made-up curves: `make(config)` gives {metric: values}, or None to leave it pending."""
    project.write("any.py", "def train(config, trial): ...")
    plan = project.plan(project.write("made.yaml", f"trainable: any.py\n{textwrap.dedent(text)}"), *overrides)
    plan.store.sweeps.replace(plan.sweep)
    for id in plan.trials.keys() - plan.stored:
        if made := make(plan.graph[id].config):
            trial = sweeper.Trial(project.folder / "no outputs")
            for name, points in made.items():
                steps = range(len(points))
                trial.curves[name] = Curve(array("q", steps), array("d", points), array("q", steps))
            trial.diverged = "loss" in made and not math.isfinite(made["loss"][-1])
            plan.store.finish(plan.graph[id], trial, 1)
    return Results(plan.store, plan.sweep)


def counter_space(project, body=""):
    project.write("counter.py", COUNTER)
    return project.write("counting.yaml", f"trainable: counter.py\n{textwrap.dedent(body)}")


def counted_steps(project):
    """(trial, step, process) for every step that the counter has trained."""
    log = project.folder / "steps.log"
    return [tuple(line.split()) for line in log.read_text().splitlines()] if log.exists() else []
