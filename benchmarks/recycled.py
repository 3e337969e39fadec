"""The recycling study under stock Ray Tune, as an expert would write it.

    python -m benchmarks.recycled CONFIGS DEVICE OUT

Trials share one GPU on reused actors. Blocks are compiled, and not whole models, so that an actor compiles
once and not again for each choice of what is frozen. Each step is one CUDA graph.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks import stock
from sweeper.cluster import session
from sweeper.planning import gpus
from sweeper.planning.slots import Slots
from trainables.regression import Config, Stack
from trainables.regression.experiment import LAST

SHARES = {"cuda": 3, "cpu": 1}  # trials at once


def train(point: dict[str, Any], configs: dict[str, Any], device: str, donor: Path) -> None:
    from ray import tune

    config = Config.model_validate(configs[point["trial"]])
    task, steps, every = config.task, config.train.steps, config.train.evaluations()[1]
    taken = config.transfer.taken(config.model.layers)
    torch.manual_seed(config.seed)
    net = stock.model(config, Stack.interface(config), device, generation=bool(taken))
    given = torch.load(donor) if taken else {}
    for name, parameter in net.named_parameters():
        part = "embeddings" if name.startswith(("input", "positions")) else ".".join(name.split(".")[:2])
        if part in taken:
            parameter.detach().copy_(given[name])
            parameter.requires_grad_(not config.transfer.freeze)
    batches = stock.regression_batches(config, device)
    new = F.normalize(torch.randn(config.train.test_sequences, task.dim, device=device))
    tokens, targets, _ = stock.regression_batch(new, task.pairs)

    @torch.no_grad()
    def test_loss() -> float:
        value = stock.loss(config, net.eval(), stock.Batch(tokens, targets[:, LAST], LAST))
        net.train()
        return value.item()

    tune.report({"test_loss": test_loss()})
    graphed = device == "cuda"
    step, times = stock.trainer(config, net, batches, "graph" if graphed else "eager"), []
    for start in range(0, steps, every):
        losses = torch.stack([step() for _ in range(max(start, graphed), start + every)]).tolist()
        times.append(time.perf_counter())
        tune.report({"losses": losses, "test_loss": test_loss(), "steady": times[-1] - times[0]})
    torch.save(net.state_dict(), donor.with_name(f"{point['trial']}.pt") if taken else donor)


def main(file: str, device: str, out: str) -> None:
    """The first config is the donor's. OUT gets each trial's last losses, and the seconds of steady work."""
    configs, shares = json.loads(Path(file).read_text()), SHARES[device]
    devices = (gpus.visible()[0].id,) if device == "cuda" else ()
    slots = Slots(shares, cpu=1, gpu=len(devices) / shares, hardware=device, stack=None, devices=devices)
    donor, *recipients = configs
    losses, steady = dict[str, list[float]](), 0.0
    with session.private(slots):
        from ray import tune

        trainable = tune.with_parameters(
            train, configs=configs, device=device, donor=Path("donor.pt").resolve()
        )
        for wave in ([donor], recipients):
            results: Any = tune.Tuner(
                tune.with_resources(trainable, {"cpu": slots.cpu, "gpu": slots.gpu}),
                param_space={"trial": tune.grid_search(wave)},
                tune_config=tune.TuneConfig(reuse_actors=True),
                run_config=tune.RunConfig(storage_path=str(Path("tune").resolve()), verbose=0),
            ).fit()
            if results.errors:
                raise results.errors[0]
            losses |= {result.config["trial"]: result.metrics["losses"] for result in results}
            steady += sum(result.metrics["steady"] for result in results) / min(shares, len(wave))
    Path(out).write_text(json.dumps({"losses": losses, "steady": steady}))


if __name__ == "__main__":
    main(*sys.argv[1:])
