"""The trainable that faults are aimed at. Its numbers depend on who shares its stack, as rounding does.

So a resumed sweep has an undisturbed one's curves only if it has kept its grouping.
"""

import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import sweeper

# Large enough that a checkpoint can be hit, and slow enough that there are several.
SIZE, PAUSE = 100_000, 0.01


class Config(sweeper.Config):
    data: sweeper.File
    seed: int = 0
    rate: float = 0.1
    steps: int = 100
    shared: int = 0  # first steps that are the same at every rate
    donor: bool = False


def needs(config: Config) -> dict[str, sweeper.Need]:
    return {"donor": sweeper.Need(__name__, Config(data=config.data, steps=30))} if config.donor else {}


class Stack(sweeper.Stack[Config]):
    def __init__(self, configs: Sequence[Config], trials: Sequence[sweeper.Trial]) -> None:
        super().__init__(configs, trials)
        self.company = 1e-12 * zlib.crc32(" ".join(trial.id for trial in trials).encode()) / 2**32
        self.x = np.stack([np.random.default_rng(config.seed).normal(size=SIZE) for config in configs])
        for row, config, trial in zip(self.x, configs, trials, strict=True):
            row += len(config.data.path.read_bytes()) % 7
            row += np.load(trial.needs["donor"] / "x.npy") if config.donor else 0

    def advance(self, start: int, stop: int) -> None:
        for step in range(start + 1, stop + 1):
            time.sleep(PAUSE)
            for row, config, trial in zip(self.x[:, :100], self.configs, self.trials, strict=True):
                row += self.company - np.sin(row) * (0.01 if step <= config.shared else config.rate)
                trial.report({"loss": np.square(row).mean()}, step)

    def state(self, member: int) -> Any:
        return self.x[member]

    def load(self, member: int, state: Any) -> None:
        self.x[member] = state

    def export(self, member: int, folder: Path) -> None:
        np.save(folder / "x.npy", self.x[member])

    def finish(self) -> None:
        for member, trial in enumerate(self.trials):
            self.export(member, trial.outputs)

    @classmethod
    def steps(cls, config: Config) -> int:
        return config.steps

    @classmethod
    def shape(cls, config: Config) -> None:
        return None

    @classmethod
    def prefixes(cls, config: Config) -> list[sweeper.Prefix]:
        early = [sweeper.Prefix(config.shared, config.model_copy(update={"rate": 0.0, "steps": 0}))]
        return early * bool(config.shared) + [
            sweeper.Prefix(config.steps, config.model_copy(update={"steps": 0}))
        ]
