"""Trains a user's plain `nn.Module` in a stack."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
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
from sweeper.nn.source import WEIGHTS, ModuleFile, reseed
from sweeper.nn.stacking import StackingStrategy, describe_vmap_error

LEFT_OUT_OF_PREFIXES = ("train.steps", "train.schedule", "train.final_fraction")
# Limits on a stack. On a core, Python's share of a step is small by the time that one is reached.
MAX_MEMBERS = 64
MAX_PARAMETERS = {"cpu": 2**19, "cuda": 2**27}
MAX_PARAMETERS_TIMES_BATCH = {"cpu": 2**25, "cuda": 2**35}


@cache
def stack_of(source: ModuleFile) -> type["ModuleStack"]:
    """Return the `Stack` class of a file that has `model`, `batch` and `loss`."""
    return type("Stack", (ModuleStack,), {"source": source})


class ModuleStack(Loop[Config]):
    """A stack of the modules that a user's file builds, one for each member."""

    source: ClassVar[ModuleFile]

    def __init__(self, configs: Sequence[Config], trials: Sequence[Trial]) -> None:
        super().__init__(configs, trials)
        like = torch.empty(0, dtype=self.dtype, device=self.device)
        forbidden = LEFT_OUT_OF_PREFIXES if self.source.continues else ()
        self._stack_config = StackConfig(configs, forbidden, like)

        needs = [repr(trial.needs) for trial in trials]
        data_call = SharedCall(self._stack_config, list(zip(self.seeds("pool"), needs, strict=True)))
        self._data = data_call(self._make_data)
        data_owners = data_call.representatives
        to_device = partial(move_like, like=like)
        on_device = {owner: tree_map(to_device, self._data[owner]) for owner in set(data_owners)}
        self._device_data = [on_device[owner] for owner in data_owners]

        self._batch_seeds = self.seeds("batches")
        batch_keys = list(zip(self._batch_seeds, data_owners, strict=True))
        self._batch_call = SharedCall(self._stack_config, batch_keys)

        self.members = [self._make_member(index) for index in range(len(configs))]
        weight_ids = [id(weight) for member in self.members for weight in member.weights.values()]
        if len(set(weight_ids)) < len(weight_ids):
            raise ValueError("`model` gave two trials the same parameter. Build each anew, or deepcopy it.")
        self.optimizer = self._make_optimizer(like)

        self.strategy = StackingStrategy(self.members, self._batch_seeds, self.optimizer, self._loss)
        self._why_not_together = None
        if len(configs) > 1:
            with deterministic(self.device):
                batches = self._draw_batches(0)
                self._why_not_together = self.strategy.choose_mode(batches, self.config.train.precision)
        self._record_mode()

    def _make_data(self, index: int, config: Any) -> Any:
        reseed(self.configs[index].seed_of("pool"), "data")
        return self.source.call("data", config=config, needs=self.trials[index].needs)

    def _make_member(self, index: int) -> Member:
        reseed(self.configs[index].seed_of("init"), "model")
        config = self._stack_config.select((index,))
        module = self.source.call(
            "model", config=config, data=self._data[index], needs=self.trials[index].needs
        )
        return Member(module, self.dtype, self.device)

    def _make_optimizer(self, like: Tensor) -> Optimizer:
        """Move every member's parameters into a row of one tensor, and return its optimizer."""
        size = max(member.layout.size for member in self.members)
        flat = like.new_zeros(len(self.members), size)
        lr_scale = torch.ones_like(flat)
        decays = torch.zeros_like(flat)
        settings = [config.train for config in self.configs]
        for index, member in enumerate(self.members):
            member.move_to(flat[index])
            config = self._stack_config.select((index,))
            groups = self.source.call("groups", model=member.module, config=config)
            member.write_lr_scale_and_decay(lr_scale[index], decays[index], settings[index], groups)
        return Optimizer(flat, lr_scale, decays, settings)

    def _draw_batches(self, step: int) -> list[Any]:
        """Return each member's batch. Members that would draw the same batch get the same object."""

        def batch(index: int, config: Any) -> Any:
            reseed(self._batch_seeds[index], "batch", step)
            return self.source.call("batch", config=config, data=self._data[index], step=step)

        return self._batch_call(batch)

    def _loss(
        self, model: nn.Module, batch: Any, indices: tuple[int, ...], position: Tensor | None
    ) -> Tensor:
        config = self._stack_config.select(indices, position)
        with self._autocast():
            loss = self.source.call("loss", model=model, batch=batch, config=config, step=self._step)
        if isinstance(loss, Tensor) and loss.dim() == 0:
            return loss
        returned = f"one of shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
        raise TypeError(f"`loss` must return a tensor with no axes, and it returned {returned}.")

    def backward(self, step: Tensor) -> Tensor:
        losses = self.strategy.backward()
        self.strategy.commit_buffers()
        return losses

    def take_step(self, step: int) -> Tensor:
        batches = self._draw_batches(step)
        try:
            self._set_batches(batches, step)
            return self.stepper()
        except Exception as error:  # a loss that depends on the step may do something new at any step
            if self.strategy.mode == "apart":
                raise
            self._train_apart(f"at step {step} {describe_vmap_error(error)}")
        return self.take_step(step)

    def _set_batches(self, batches: Sequence[Any], step: int) -> None:
        self.strategy.set_batches(batches, step)
        if isinstance(self.stepper, GraphedStep) and self.strategy.groups[0].batch_reallocated:
            self.stepper.restart("its batches change in form")

    def why_no_graph(self) -> str | None:
        if len(self.members) > 1 and self.strategy.mode != "together":
            return self._why_not_together
        return super().why_no_graph()

    def graph_state(self) -> list[Tensor]:
        buffers = [buffer for member in self.members for buffer in member.buffers.values()]
        return [*super().graph_state(), *buffers]

    def user_objects(self) -> list[object]:
        """Return the file's globals and the first member's module, the only one that runs in a graph."""
        return [self.members[0].module, *globals_of(self.source.module)]

    def _train_apart(self, reason: str | None) -> None:
        """Run each member in plain PyTorch from now on, without a graph."""
        self.strategy.set_mode("apart")
        self._why_not_together = reason
        self.stepper = self.train_step
        if self.device != "cpu":
            self.record_graph_status(reason)
        self._record_mode()

    def _record_mode(self) -> None:
        """Record with each trial how it is stacked, and warn if the members are not all together."""
        group_count = len(self.strategy.groups)
        all_apart = group_count == len(self.trials)
        for trial in self.trials:
            trial.info["stacked"] = "apart" if all_apart else self.strategy.mode
        if group_count > 1:
            how = "train apart" if all_apart else "are stacked only where their seeds agree"
            self.warn(f"This module's members {how}: {self._why_not_together}.")

    def _autocast(self) -> AbstractContextManager[Any]:
        if self.config.train.precision != "bf16":
            return nullcontext()
        return torch.autocast(self.device, torch.bfloat16, cache_enabled=False)

    def measure(self, step: int, last: bool) -> dict[str, Tensor]:
        """Call the file's `evaluate` for one member at a time, so that it may be any Python."""
        already_evaluated = last and step == self.evaluations[-1]
        if not self.source.has("evaluate") or already_evaluated:
            return {}
        is_finite = self.optimizer.flat.isfinite().all(1).tolist()
        metrics: dict[str, list[float]] = {}
        for index in range(len(self.members)):
            if not is_finite[index]:
                continue
            for name, value in self._evaluate_member(index, step).items():
                if name not in metrics:
                    metrics[name] = [math.nan] * len(self.members)
                metrics[name][index] = value
        return {name: torch.tensor(values, dtype=torch.float64) for name, values in metrics.items()}

    def _evaluate_member(self, index: int, step: int) -> dict[str, float]:
        member = self.members[index]
        config = self._stack_config.select((index,))
        data = self._device_data[index]
        reseed(self.configs[index].seed_of("eval"), "evaluate")
        with member.evaluating(), self._autocast():
            metrics = self.source.call("evaluate", model=member.module, data=data, config=config, step=step)
            if not isinstance(metrics, Mapping):
                raise TypeError(f"`evaluate` must return a dict, and it returned {type(metrics).__name__}.")
            return {name: float(value) for name, value in metrics.items()}

    def named_views(self, row: Tensor, member: int) -> dict[str, Tensor]:
        return self.members[member].layout.views(row)

    def state(self, member: int) -> dict[str, Any]:
        buffers = {name: buffer.cpu() for name, buffer in self.members[member].buffers.items()}
        why_apart = self._why_not_together if self.strategy.mode == "apart" else None
        return super().state(member) | {"buffers": buffers, "parted": why_apart}

    def load(self, member: int, state: dict[str, Any]) -> None:
        super().load(member, state)
        for name, buffer in self.members[member].buffers.items():
            buffer.copy_(state["buffers"][name])
        # A run that trained apart resumes apart, since `vmap` rounds differently.
        why_apart = state["parted"]
        if why_apart and self.strategy.mode != "apart":
            self._train_apart(why_apart)

    def export(self, member: int, folder: Path) -> None:
        state_dict = self.members[member].module.state_dict()
        tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in state_dict.items()}
        save_file(tensors, folder / WEIGHTS)

    @classmethod
    def shape(cls, config: Config) -> dict[str, Any]:
        common, _ = split(config)
        return common | {"train.steps": None}

    @classmethod
    def size(cls, config: Config, device: str) -> int:
        model_size = cls.source.model_size(config)
        if model_size is None or not model_size.parameters:
            return super().size(config, device)
        budget = min(MAX_PARAMETERS[device], MAX_PARAMETERS_TIMES_BATCH[device] // config.train.batch)
        return max(1, min(MAX_MEMBERS, budget // model_size.parameters))

    @classmethod
    def disk(cls, config: Config) -> tuple[int, int] | None:
        model_size = cls.source.model_size(config)
        if model_size is None:
            return None
        weight_bytes = model_size.parameters * cls.weights_dtype(config).itemsize
        export_bytes = weight_bytes + model_size.buffer_bytes
        optimizer_bytes = 2 * weight_bytes
        return export_bytes, export_bytes + optimizer_bytes

    @classmethod
    def kind(cls, config: Config) -> tuple[int, ...]:
        """Return the seeds of the data and the batches, since members that agree on both share their batches."""
        return config.seed_of("pool"), config.seed_of("batches")

    @classmethod
    def prefixes(cls, config: Config) -> list[Prefix]:
        """Return none unless the file sets `continues`, since otherwise it may read `train.steps`."""
        return super().prefixes(config) if cls.source.continues else []
