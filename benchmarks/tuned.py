"""The MLP's sweep under stock Ray Tune, as an expert would write it: python -m benchmarks.tuned SPACE OUT"""

import json
import math
import os
import sys
from pathlib import Path
from typing import Any

import torch

from benchmarks import mlp
from sweeper.cluster import session
from sweeper.nn.source import draw_key, reseed
from sweeper.planning.slots import Slots


def train(point: dict[str, Any], fixed: dict[str, Any]) -> None:
    from ray import tune

    torch.set_num_threads(1)
    config = mlp.Config.model_validate(mlp.Config.nest(point, fixed))
    lr, steps, every = config.train.lr, config.train.steps, config.train.log_every
    reseed(config.seed, "data")
    data = mlp.data()
    reseed(config.seed, "model")
    model = mlp.model(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr, weight_decay=0, fused=True)
    losses = []
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = lr * (1 + math.cos(math.pi * step / steps)) / 2
        torch.default_generator.manual_seed(draw_key(config.seed, "batch", step))  # for sweeper's batches
        loss = mlp.loss(model, mlp.batch(config, data))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if (step + 1) % every == 0 or step + 1 == steps:
            with torch.no_grad():
                metrics = {name: value.item() for name, value in mlp.evaluate(model, data).items()}
            tune.report({"train_loss": sum(losses) / len(losses), **metrics})
            losses.clear()


def main(file: Path, out: Path) -> None:
    space = json.loads(file.read_text())
    # Ray starts as it does for sweeper: with no dashboard, and with the same allocator and priority.
    with session.private(Slots(count=len(os.sched_getaffinity(0)), cpu=1, gpu=0, hardware="CPU", stack=None)):
        from ray import tune

        results: Any = tune.Tuner(
            tune.with_parameters(train, fixed=space["config"]),
            param_space={name: tune.grid_search(values) for name, values in space["sweep"].items()},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(storage_path=str(Path("tune").resolve()), verbose=0),
        ).fit()
        out.write_text(json.dumps([{"params": r.config, "metrics": r.metrics} for r in results]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
