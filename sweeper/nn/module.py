"""A user's plain `nn.Module`, trained in a stack."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from sweeper.contract.stack import Prefix
from sweeper.contract.trial import Trial
from sweeper.nn.config import Config
from sweeper.nn.config_view import SharedCall, StackConfig, split
from sweeper.nn.determinism import deterministic
from sweeper.nn.graphed_step import GraphedStep
from sweeper.nn.groups import move_like
from sweeper.nn.loop import Loop
from sweeper.nn.member import Member
from sweeper.nn.optimizer import Optimizer
from sweeper.nn.python_state import globals_of
from sweeper.nn.source import WEIGHTS, Source, reseed
from sweeper.nn.stacking import StackingStrategy, describe_vmap_error

LEFT_OUT_OF_PREFIXES = ("train.steps", "train.schedule", "train.final_fraction")
MAX_MEMBERS = 64
# A stack's parameters, and those times its batch. On a core, Python's share of a step is small by then.
BUDGETS = {"cpu": (2**19, 2**25), "cuda": (2**27, 2**35)}


@cache
def stack_of(source: Source) -> type["ModuleStack"]:
    """The `Stack` of a file that has `model`, `batch` and `loss`."""
    return type("Stack", (ModuleStack,), {"source": source})


class ModuleStack(Loop[Config]):
    source: ClassVar[Source]

    def __init__(self, configs: Sequence[Config], trials: Sequence[Trial]) -> None:
        super().__init__(configs, trials)
        like = torch.empty(0, dtype=self.dtype, device=self.device)
        self._settings = StackConfig(configs, LEFT_OUT_OF_PREFIXES if self.source.continues else (), like)
        pools = SharedCall(
            self._settings, [(c.seed_of("pool"), repr(t.needs)) for c, t in zip(configs, trials, strict=True)]
        )
        self._data = pools(self._make_data)
        placed = {
            k: tree_map(lambda leaf: move_like(leaf, like), self._data[k]) for k in set(pools.representatives)
        }
        self._placed_data = [placed[representative] for representative in pools.representatives]
        self._batch_seeds = self.seeds("batches")
        self._batches = SharedCall(
            self._settings, list(zip(self._batch_seeds, pools.representatives, strict=True))
        )
        self.members = [self._make_member(place) for place in range(len(configs))]
        weights = [id(weight) for member in self.members for weight in member.weights.values()]
        if len(set(weights)) < len(weights):
            raise ValueError("`model` gave two trials the same parameter. Build each anew, or deepcopy it.")
        self.optimizer = self._make_optimizer(like)
        self.strategy = StackingStrategy(self.members, self._batch_seeds, self.optimizer, self._loss)
        self._reason = None
        if len(configs) > 1:
            with deterministic(self.device):
                self._reason = self.strategy.choose(self._draw(0), self.config.train.precision)
        self._announce()

    def _make_data(self, place: int, config: Any) -> Any:
        reseed(self.configs[place].seed_of("pool"), "data")
        return self.source.call("data", config=config, needs=self.trials[place].needs)

    def _make_member(self, place: int) -> Member:
        reseed(self.configs[place].seed_of("init"), "model")
        config, needs = self._settings.select((place,)), self.trials[place].needs
        module = self.source.call("model", config=config, data=self._data[place], needs=needs)
        return Member(module, self.dtype, self.device)

    def _make_optimizer(self, like: Tensor) -> Optimizer:
        size = max(member.layout.size for member in self.members)
        flat = like.new_zeros(len(self.members), size)
        lr_scale, decays = torch.ones_like(flat), torch.zeros_like(flat)
        for place, (member, config) in enumerate(zip(self.members, self.configs, strict=True)):
            member.move_to(flat[place])
            groups = self.source.call("groups", model=member.module, config=self._settings.select((place,)))
            member.write_lr_scale_and_decay(lr_scale[place], decays[place], config.train, groups)
        return Optimizer(flat, lr_scale, decays, [config.train for config in self.configs])

    def _draw(self, step: int) -> list[Any]:
        def batch(place: int, config: Any) -> Any:
            reseed(self._batch_seeds[place], "batch", step)
            return self.source.call("batch", config=config, data=self._data[place], step=step)

        return self._batches(batch)

    def _loss(self, model: nn.Module, batch: Any, places: tuple[int, ...], place: Tensor | None) -> Tensor:
        config = self._settings.select(places, place)
        with self._autocast():
            loss = self.source.call("loss", model=model, batch=batch, config=config, step=self._step)
        if not isinstance(loss, Tensor) or loss.dim():
            found = f"one of shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
            raise TypeError(f"`loss` must return a tensor with no axes, and it returned {found}.")
        return loss

    def backward(self, step: Tensor) -> Tensor:
        losses = self.strategy.backward()
        self.strategy.commit_buffers()
        return losses

    def take_step(self, step: int) -> Tensor:
        batches = self._draw(step)
        try:
            self._feed(batches, step)
            return self.stepper()
        except Exception as error:  # a loss that depends on the step may do something new at any step
            if self.strategy.mode == "apart":
                raise
            self._part(f"at step {step} {describe_vmap_error(error)}")
        return self.take_step(step)

    def _feed(self, batches: Sequence[Any], step: int) -> None:
        self.strategy.set_batches(batches, step)
        if isinstance(self.stepper, GraphedStep) and self.strategy.groups[0].batch_reallocated:
            self.stepper.restart("its batches change in form")

    def why_no_graph(self) -> str | None:
        if len(self.members) > 1 and self.strategy.mode != "together":
            return self._reason
        return super().why_no_graph()

    def graph_state(self) -> list[Tensor]:
        buffers = [buffer for member in self.members for buffer in member.buffers.values()]
        return [*super().graph_state(), *buffers]

    def user_objects(self) -> list[object]:
        """Only the first member's module runs in a step that can be a graph."""
        return [self.members[0].module, *globals_of(self.source.module)]

    def _part(self, reason: str | None) -> None:
        self.strategy.set_mode("apart")
        self._reason = reason
        self.stepper = self.train_step
        if self.device != "cpu":
            self.record_graph_status(reason)
        self._announce()

    def _announce(self) -> None:
        groups = len(self.strategy.groups)
        for trial in self.trials:
            trial.info["stacked"] = self.strategy.mode if groups < len(self.trials) else "apart"
        if groups > 1:
            how = "train apart" if groups == len(self.trials) else "are stacked only where their seeds agree"
            self.warn(f"This module's members {how}: {self._reason}.")

    def _autocast(self) -> AbstractContextManager[Any]:
        if self.config.train.precision != "bf16":
            return nullcontext()
        return torch.autocast(self.device, torch.bfloat16, cache_enabled=False)

    def measure(self, step: int, last: bool) -> dict[str, Tensor]:
        """One member at a time, so `evaluate` may be any Python."""
        if "evaluate" not in self.source.parameters_of or (last and step == self.evaluations[-1]):
            return {}
        finite, count = self.optimizer.flat.isfinite().all(1).tolist(), len(self.members)
        columns: dict[str, list[float]] = {}
        for place in filter(finite.__getitem__, range(count)):
            for name, value in self._evaluate_one(place, step).items():
                columns.setdefault(name, [math.nan] * count)[place] = value
        return {name: torch.tensor(column, dtype=torch.float64) for name, column in columns.items()}

    def _evaluate_one(self, place: int, step: int) -> Mapping[str, Any]:
        member, config, data = self.members[place], self._settings.select((place,)), self._placed_data[place]
        reseed(self.configs[place].seed_of("eval"), "evaluate")
        with member.evaluating(), self._autocast():
            metrics = self.source.call("evaluate", model=member.module, data=data, config=config, step=step)
            if not isinstance(metrics, Mapping):
                raise TypeError(f"`evaluate` must return a dict, and it returned {type(metrics).__name__}.")
            return {name: float(value) for name, value in metrics.items()}

    def named_views(self, row: Tensor, member: int) -> dict[str, Tensor]:
        return self.members[member].layout.views(row)

    def state(self, member: int) -> dict[str, Any]:
        buffers = {name: buffer.cpu() for name, buffer in self.members[member].buffers.items()}
        parted = self._reason if self.strategy.mode == "apart" else None
        return super().state(member) | {"buffers": buffers, "parted": parted}

    def load(self, member: int, state: dict[str, Any]) -> None:
        super().load(member, state)
        for name, buffer in self.members[member].buffers.items():
            buffer.copy_(state["buffers"][name])
        if state["parted"] and self.strategy.mode != "apart":  # `vmap` rounds differently
            self._part(state["parted"])

    def export(self, member: int, folder: Path) -> None:
        tensors = self.members[member].module.state_dict()
        save_file({name: t.cpu().contiguous().clone() for name, t in tensors.items()}, folder / WEIGHTS)

    @classmethod
    def shape(cls, config: Config) -> dict[str, Any]:
        return split(config)[0] | {"train.steps": None}

    @classmethod
    def size(cls, config: Config, device: str) -> int:
        if not (counts := cls.source.count(config)) or not counts[0]:
            return super().size(config, device)
        parameters, work = BUDGETS[device]
        return max(1, min(MAX_MEMBERS, min(parameters, work // config.train.batch) // counts[0]))

    @classmethod
    def disk(cls, config: Config) -> tuple[int, int] | None:
        if not (counts := cls.source.count(config)):
            return None
        weights = counts[0] * cls.weights_dtype(config).itemsize
        return weights + counts[1], 3 * weights + counts[1]

    @classmethod
    def kind(cls, config: Config) -> tuple[int, ...]:
        """Members with the same seeds share their batches."""
        return config.seed_of("pool"), config.seed_of("batches")

    @classmethod
    def prefixes(cls, config: Config) -> list[Prefix]:
        """A loss or a batch may read `train.steps`, unless the file gives that up with `continues`."""
        return super().prefixes(config) if cls.source.continues else []
