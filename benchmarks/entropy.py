"""The laptop's entropy sweep, whole command: sweeper, and a script for stock Ray Tune as an expert would write it.

The script trains the tokenizer once on every core. Its trials are plain `nn.Module`s with fused AdamW on reused
actors. They have the same first weights, batches, evaluations and probes, and log to MLflow in batches.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import sweeper as engine
from benchmarks.timing import sweeper, timed
from sweeper.analysis.wording import table
from trainables import hidden_factor, tokenizer
from trainables.hidden_factor.data import Data, Sequences
from trainables.streams import Stream
from trainables.transformer import probe
from trainables.transformer.module import GPT, from_weights
from trainables.transformer.parameters import Layout

IMAGES, LAST = slice(0, None, 2), slice(-1, None)
MAX_GAP = 0.05  # between the two final training losses of the median trial, as training amplifies rounding


def show(overrides: list[str]) -> None:
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        ours = sweeper(Path(one), "run", "entropy_plateau", *(f"--set={text}" for text in overrides))
        again = sweeper(Path(one), "run", "entropy_plateau", *(f"--set={text}" for text in overrides))
        rows = json.loads(sweeper(Path(one), "results", "entropy_plateau", "--format", "json").output)
        theirs = timed(Path(other), "-m", __name__, *overrides)
    stacked, stock = {row["trial"]: row["metrics"]["train_loss"] for row in rows}, json.loads(theirs.output)
    ways = {
        "stock Ray Tune": (theirs, stock),
        "sweeper": (ours, stacked),
        "sweeper, run again": (again, stacked),
    }
    lines = [
        (way, f"{took.seconds:.1f}", f"{median(losses.values()):.3f}") for way, (took, losses) in ways.items()
    ]
    print(table(("way", "seconds", "median training loss"), lines))
    gap = median(abs(stacked[id] / stock[id] - 1) for id in stock)
    print(f"\nsweeper is {theirs.seconds / ours.seconds:.2f} times as fast. Median gap in loss: {gap:.1%}.")
    if not gap <= MAX_GAP:
        sys.exit("That is too far apart for the two to count as the same training.")


def train(point: dict[str, Any], tokens: Path, uri: str) -> dict[str, Any]:
    from mlflow import MlflowClient
    from mlflow.entities import Metric

    torch.set_num_threads(1)
    config = hidden_factor.Config.model_validate(point["trial"]["config"])
    settings, seed, sizes = config.train, [config.seed], config.task.sizes
    layout = Layout(config.model, hidden_factor.Stack.interface(config))
    net = from_weights(config.model, layout.named_views(layout.initial(config.model, config.seed, 0).float()))
    optimizer = torch.optim.AdamW(net.parameters(), settings.lr, weight_decay=0, fused=True)
    data = Data([config], tokenizer.load_tokens(tokens), torch.float32, "cpu")

    def draw(purpose: str, start: int, count: int, held_out: bool) -> Sequences:
        rows, images = torch.arange(start, start + count)[None], data.test if held_out else data.train
        return Sequences(*(part[0] for part in data.sequences(Stream(purpose, seed), rows, images, None)))

    test = draw("test", 0, settings.test_sequences, True)
    swapped = torch.cat(
        [draw("test", 1, settings.test_sequences, True).tokens[:, :-1], test.tokens[:, -1:]], 1
    )
    fit = draw("probe", 0, config.probe.sequences, False)
    picks = torch.arange(config.probe.images)[:, None]
    alone = [
        (data.image_tokens(images, picks), images.values[: len(picks)]) for images in (data.train, data.test)
    ]

    score: Any = probe.score

    def scores(depth: int) -> dict[str, float]:
        images: Any = [part[None] for shown, values in alone for part in (_hidden(net, shown, depth), values)]
        contexts: Any = [
            part[None] for s in (fit, test) for part in (_hidden(net, s.tokens, depth), s.factor[:, None])
        ]
        return {
            "weights_score": float(score(*images, sizes)),
            "context_score": float(score(*contexts, [len(sizes)])),
        }

    def predict(tokens: Tensor) -> Tensor:
        logits: Tensor = net.head(net.norm(_hidden(net, tokens, len(net.blocks))))
        return logits

    client, logged, losses = MlflowClient(uri), list[Metric](), list[float]()
    run = client.create_run("0").info.run_id

    def log(step: int, **metrics: float) -> None:
        logged.extend(Metric(name, value, int(1000 * time.time()), step) for name, value in metrics.items())

    pauses = sorted({*settings.evaluations(), settings.steps})
    for number, (start, stop) in enumerate(zip(pauses, [*pauses[1:], None], strict=True)):
        with torch.no_grad():
            logits, answers = predict(test.tokens), test.labels[:, -1]
            right, right_anyway = (
                float((x.argmax(1) == answers).float().mean()) for x in (logits, predict(swapped))
            )
            log(start, test_loss=float(F.cross_entropy(logits, answers)), accuracy=right)
            log(start, context_gain=right - right_anyway)
            if number % config.probe.every == 0 or stop is None:
                log(start, **scores(config.model.layers // 2 + 1))
                client.log_batch(run, logged)
                logged.clear()
        if stop is None:
            break
        batches = draw("batches", start * settings.batch, (stop - start) * settings.batch, False)
        for inputs, labels in zip(
            batches.tokens.split(settings.batch), batches.labels.split(settings.batch), strict=True
        ):
            loss = F.cross_entropy(net(inputs, IMAGES).flatten(0, 1), labels.flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            if len(losses) % settings.log_every == 0:
                log(len(losses), train_loss=fmean(losses[-settings.log_every :]))
    with torch.no_grad():
        for depth in range(config.model.layers + 1):
            log(depth, **{f"{name}_by_layer": value for name, value in scores(depth).items()})
    client.log_batch(run, logged)
    client.set_terminated(run)
    return {"id": point["trial"]["id"], "loss": fmean(losses[-settings.log_every :])}


def _hidden(net: GPT, tokens: Tensor, depth: int) -> Tensor:
    """At the last position, in pieces that stay in the cache."""
    states = (
        net.input(piece) + net.positions[: tokens.shape[1]] for piece in tokens.split(2048 // tokens.shape[1])
    )
    return torch.cat([net.blocks[:depth](x)[:, -1] for x in states])


def stock(overrides: list[str]) -> None:
    from sweeper.cluster import session
    from sweeper.planning.slots import Slots
    from sweeper.tracking.location import configure_environment, tracking_uri

    configure_environment()
    from mlflow import MlflowClient

    need, *trials = engine.plan("entropy_plateau", set=overrides)["trials"]
    config, cores = tokenizer.Config.model_validate(need["config"]), len(os.sched_getaffinity(0))
    vae = tokenizer.Stack([config], [engine.Trial(Path.cwd())])
    vae.advance(0, config.steps)
    vae.finish()
    MlflowClient(tracking_uri()).search_experiments()
    with session.private(Slots(count=cores, cpu=1, gpu=0, hardware="CPU", stack=None)):
        from ray import tune

        from benchmarks import entropy  # by its name, for the workers

        results: Any = tune.Tuner(
            tune.with_parameters(entropy.train, tokens=Path.cwd(), uri=tracking_uri()),
            param_space={"trial": tune.grid_search(trials)},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(storage_path=str(Path("tune").resolve()), verbose=0),
        ).fit()
        losses = {result.metrics["id"]: result.metrics["loss"] for result in results}
    print(json.dumps(losses))


if __name__ == "__main__":
    stock(sys.argv[1:])
