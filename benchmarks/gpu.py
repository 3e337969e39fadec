"""Every row that needs a GPU, each beside its baseline and its goal."""

import gc
import tempfile
import time
from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from safetensors.torch import save_file
from torch import Tensor

import sweeper
from benchmarks import step, stock, study
from sweeper.analysis.wording import table
from trainables import tokenizer
from trainables.classification import Classification
from trainables.regression.experiment import XS
from trainables.sst_icl import data as sst
from trainables.tokenizer import shapes3d
from trainables.transformer import Training

# Between the two sides' losses. Their dropout differs, and in the study their batches do too.
STEP_GAP, STUDY_GAP = 0.01, 0.03
LAST_START = 420  # seconds after which no row begins, so that the command ends within 8 minutes
MAX_SHARE = 0.1  # of a run, for probes and evaluation
STUDY_GOAL, REVIEWS = 5, 4096
HEADER = ("work", "baseline", "sweeper", "result", "goal", "met")
SOURCES = """\
Nothing is downloaded: the images' tokens and the reviews are made up, in the true shapes.
A step's baseline is the best of compiled blocks in CUDA graphs, alone or on several streams. It is handed
sweeper's batches ready made, while sweeper's time includes making them.
Only sweeper's study also writes MLflow and draws a report."""


class Shape(NamedTuple):
    space: str  # at its paper scale
    goal: float
    width: int | None = None  # which of its models
    share: bool = False  # whether to time its probes and evaluation too


SHAPES = {
    "recycling": Shape("model_recycling", 3, share=True),
    "plateau 12x128": Shape("model_size", 3, 128, share=True),
    "plateau 6x64": Shape("model_size", 3, 64),
    "plateau 6x32": Shape("model_size", 5, 32),
    "plateau 3x16": Shape("model_size", 5, 16),
    "word_selection": Shape("word_selection", 1.5),
    "sst_icl": Shape("sst_icl", 1.5),
}


class Scale(NamedTuple):
    device: str
    seconds: float  # of timing, for each way
    checked: int  # steps after which the two sides' losses are compared
    study_steps: int
    smaller: Mapping[str, Any]  # laid over every config


TINY = {"model.layers": 1, "model.width": 16, "train.batch": 16, "train.test_sequences": 32}
PAPER = Scale("cuda", 1, 100, 300, {})
REHEARSAL = Scale("cpu", 0.05, 20, 60, TINY | {"train.steps": 60, "train.eval_every": 30})


class Row(NamedTuple):
    work: str
    baseline: str
    ours: str
    result: str
    goal: str
    met: bool
    same: bool = True  # whether both sides reached the same loss


def show(rehearse: bool, only: list[str]) -> bool:
    """Whether the losses agreed in every row. Details come as they are measured, and the table last."""
    if not rehearse and not torch.cuda.is_available():
        raise SystemExit("There is no GPU here. --rehearse runs every row at a tiny size on the CPU.")
    names = [name for name in ("study", *SHAPES) if not only or any(part in name for part in only)]
    if not names:
        raise SystemExit(f"--only matches no row. They are: study, {', '.join(SHAPES)}.")
    scale, began, rows = REHEARSAL if rehearse else PAPER, time.perf_counter(), list[Row]()
    where = "A REHEARSAL at a tiny size on the CPU. No figure here is a measurement."
    where = where if rehearse else f"torch {torch.__version__} on {torch.cuda.get_device_name()}."
    torch.set_num_threads(1)
    print(f"{where}\n{SOURCES}\n", flush=True)
    try:
        for name in names:
            if not rehearse and time.perf_counter() - began > LAST_START:
                print(f"{name}: NOT RUN, as time is up. Run it with --only '{name}'.")
                continue
            with tempfile.TemporaryDirectory() as folder:
                rows += (
                    [_study(scale, Path(folder))] if name == "study" else _steps(name, scale, Path(folder))
                )
            torch.compiler.reset()
            gc.collect()
            torch.cuda.empty_cache()
    finally:  # a row that fails must not cost those that were measured
        lines = [(*row[:5], _verdict(row, rehearse)) for row in rows]
        print(f"\n{table(HEADER, lines)}\n\n{where} It took {time.perf_counter() - began:.0f} s.")
    return all(row.same for row in rows)


def _verdict(row: Row, rehearse: bool) -> str:
    if not row.same:
        return "void: the losses differ"
    return "not measured" if rehearse else "yes" if row.met else "no"


def _study(scale: Scale, folder: Path) -> Row:
    smaller = {**scale.smaller, "transfer.depth": [0, 1, 2]} if scale.smaller else {}
    steps, full, theirs, ours = study.run(folder, scale.device, scale.study_steps, smaller)
    gap = median(abs(a / b - 1) for a, b in zip(ours.losses, theirs.losses, strict=True))
    print(
        f"study: {len(ours.losses)} trials of {steps} steps took {theirs.seconds:.0f} s under Ray Tune and"
        f" {ours.seconds:.0f} s under sweeper. Each side draws its own batches, and the median trial's losses"
        f" are {gap:.1%} apart. Steady work is extrapolated to {full:,} steps; set-up is counted once.",
        flush=True,
    )
    times = f"{theirs.extrapolated:.0f} s", f"{ours.extrapolated:.0f} s"
    work = f"recycling study, EXTRAPOLATED from {steps / full:.1%}"
    speed = theirs.extrapolated / ours.extrapolated
    return Row(work, *times, f"{speed:.2f}×", f"{STUDY_GOAL}×", speed >= STUDY_GOAL, gap <= STUDY_GAP)


def _steps(name: str, scale: Scale, folder: Path) -> Iterator[Row]:
    shape = SHAPES[name]
    stack = full_stack(shape, scale, folder)
    ways, their_losses = baselines(stack, scale)
    our_losses = [float(stack.stepper()[0]) for _ in range(scale.checked)]
    theirs, ours = fmean(their_losses[-10:]), fmean(our_losses[-10:])
    times = step.race(ways | {"sweeper": (stack.stepper, len(stack.trials))}, scale.device, scale.seconds)
    best, ms, trial = min(ways, key=times.__getitem__), times["sweeper"], stack.trials[0]
    print(
        f"{name}: {times[best]:.3f} ms for {best}, and {ms:.3f} ms in a stack of {len(stack.trials)}"
        f" (kernels: {trial.info['kernels']}). In {scale.checked} steps the loss went from {our_losses[0]:.3f}"
        f" to {theirs:.3f} and {ours:.3f}.",
        *trial.warnings,
        flush=True,
    )
    speed, same = times[best] / ms, abs(ours / theirs - 1) <= STEP_GAP
    figures = f"{times[best]:.3f} ms", f"{ms:.3f} ms", f"{speed:.2f}×", f"{shape.goal:g}×"
    yield Row(f"{name}: a model's step", *figures, speed >= shape.goal, same)
    if shape.share:
        yield _share(name, stack, ms / 1000 * len(stack.trials))


def full_stack(shape: Shape, scale: Scale, folder: Path, settings: Mapping[str, Any] = {}) -> Training[Any]:
    """A full stack of the search space's first model of that width, with `settings` laid over its config."""
    trials = [t for t in sweeper.plan(shape.space, scale="paper")["trials"] if "model" in t["config"]]
    trial = next(t for t in trials if shape.width in (None, t["config"]["model"]["width"]))
    module = import_module(trial["trainable"])
    values = sweeper.Config.nest({**scale.smaller, **settings}, trial["config"])
    if scale.smaller and "probe" in values:
        values["probe"] |= {"images": 32, "sequences": 32}
    config = module.Config.model_validate(values)
    torch.manual_seed(0)
    if "tokenizer" in values:
        images = torch.Size(shapes3d.FACTORS.values()).numel()
        save_file({"tokens": torch.randn(images, config.tokenizer.latent)}, folder / tokenizer.TOKENS)
    members = 2 if scale.smaller else module.Stack.size(config, scale.device)
    with patch.object(sst, "load", _made_up_reviews):
        return step.stacked(module.Stack, config, scale.device, members, folder, {"tokens": folder})


def _made_up_reviews(task: Any, device: str) -> tuple[sst.Reviews, sst.Reviews]:
    ids = sst.FIRST_TOKEN + torch.randint(task.vocabulary, (REVIEWS, task.longest + 1), device=device)
    ids[:, -1] = sst.ARROW
    reviews = sst.Reviews(ids, ids[:, 0] % 3)
    return reviews, reviews


def baselines(stack: Training[Any], scale: Scale) -> tuple[step.Ways, list[float]]:
    """The baselines, and one's losses from the weights and on the batches of the stack's first member."""
    config, device = stack.config, scale.device
    batches = (_first_batch(stack, count) for count in torch.arange(scale.checked, device=device))
    tokens, targets = map(torch.stack, zip(*batches, strict=True))
    read = stack.read if isinstance(stack, Classification) else XS
    # Narrow models leave more of the GPU idle, so they get more streams as well.
    streams = [] if device == "cpu" else [step.STREAMS, *[4 * step.STREAMS] * (config.model.width < 128)]
    way: stock.Way = "graph" if streams else "eager"
    replays = [stock.Replay(tokens, targets, read) for _ in range(max(streams, default=1))]
    net = stock.model(config, stack.layout.interface, device)
    steps = [stock.trainer(config, deepcopy(net), replay, way) for replay in replays]
    losses = [float(steps[0]()) for _ in range(scale.checked - int(replays[0].taken))]
    ways = {f"{count} graphs on streams": (stock.on_streams(steps[:count]), count) for count in streams}
    return {f"one {way} model": (steps[0], 1)} | ways, losses


def _first_batch(stack: Any, count: Tensor) -> tuple[Tensor, Tensor]:
    tokens, targets, *_ = stack.batch(count)
    return tokens[0].clone(), targets[0].clone()


def _share(name: str, stack: Training[Any], step_seconds: float) -> Row:
    """A run's time, put together from its step, one cycle of evaluations and probes, and its finish."""
    periods = stack.periods(stack.config)
    cycle = stack.evaluations[: max(periods) // min(periods)]
    with torch.no_grad():
        stack.measure(0, False)  # kernels compile
        evaluation = fmean(step.each(partial(stack.measure, at, False), stack.device) for at in cycle)
    measuring = evaluation * len(stack.evaluations) + step.each(stack.finish, stack.device)
    whole = measuring + step_seconds * stack.config.train.steps
    figures = (
        f"{whole:.0f} s in all",
        f"{measuring:.0f} s",
        f"{measuring / whole:.1%}",
        f"under {MAX_SHARE:.0%}",
    )
    return Row(f"{name}: probes and evaluation, EXTRAPOLATED", *figures, measuring / whole < MAX_SHARE)
