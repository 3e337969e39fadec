"""The one training loop."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, TypeVar

import torch
from torch import Tensor

import sweeper
from trainables.streams import Stream
from trainables.transformer import kernels, transfer
from trainables.transformer.config import Config, components
from trainables.transformer.graph import capture
from trainables.transformer.model import Transformer
from trainables.transformer.optimizer import AdamW
from trainables.transformer.parameters import Interface, Layout

C = TypeVar("C", bound=Config)
Hidden = Callable[[Tensor, slice], Tensor]  # the last residual stream, with this step's dropout

PRECISIONS = {  # of the weights, and of the blocks' matrix products
    "float32": (torch.float32, torch.float32),
    "bf16": (torch.float32, torch.bfloat16),
    "float64": (torch.float64, torch.float64),
}
# The size of a stack's residual stream: of one block on a CPU, and of all blocks on a GPU.
CPU_ACTIVATIONS = 200_000
GPU_ACTIVATIONS = 16 * 100 * 100 * 128 * 10


class Training(sweeper.Stack[C]):
    """A stack of transformers on a task. A subclass gives the task: `interface`, `loss` and `measure`."""

    @classmethod
    @abstractmethod
    def interface(cls, config: C) -> Interface: ...

    @abstractmethod
    def loss(self, step: Tensor, hidden: Hidden) -> Tensor:
        """Each member's loss (K,) on its batch for `step`, given `hidden(tokens, positions to read)`.

        A GPU records this once and replays it, so it must not read a tensor's value in Python.
        """

    @abstractmethod
    def measure(self, step: int, last: bool) -> dict[str, Tensor]:
        """Metrics (K,) at an evaluation, or at the `last` step. It must not change training."""

    def profile(self) -> dict[str, tuple[int, Tensor]]:
        """Curves (K, n) of the finished model along something other than steps, each with its first place."""
        return {}

    def __init__(self, configs: Sequence[C], trials: Sequence[sweeper.Trial]) -> None:
        super().__init__(configs, trials)
        self.config = config = configs[0]  # for the fields that `shape` makes common to all
        self.device = trials[0].device
        self.dtype, low = PRECISIONS[config.train.precision]
        self.generations = [transfer.generation_after(trial.needs.get("donor")) for trial in trials]
        self.layout = Layout(config.model, self.interface(config))
        rows, masks = zip(*map(self._start, range(len(configs))), strict=True)
        flat, trains = (torch.stack(part).to(self.device) for part in (rows, masks))
        self.model = Transformer(self.layout, flat, low, set.intersection(*map(_frozen, configs)))
        self.optimizer = AdamW(flat, trains, [c.train for c in configs])
        kernels.install(self.model, self.optimizer, config.train.batch, trials)
        for trial in trials:
            trial.info["precision"] = config.train.precision
        self._state = {"weights": flat, "mean": self.optimizer.mean, "square": self.optimizer.square}
        self._grads = self.layout.views(self.optimizer.grad)
        self._dropout = self.stream("dropout")
        self._step = torch.zeros((), dtype=torch.int64, device=self.device)
        self._unlogged: list[list[float]] = [[] for _ in configs]

    def _start(self, member: int) -> tuple[Tensor, Tensor]:
        """A member's first weights, and which of them train."""
        config = self.configs[member]
        row = self.layout.initial(config.model, config.seed, self.generations[member]).to(self.dtype)
        trains = torch.ones_like(row)
        if taken := config.transfer.taken(config.model.layers):
            transfer.receive(transfer.parts(self.layout, row, taken), self.trials[member].needs["donor"])
            for view in transfer.parts(self.layout, trains, list(_frozen(config))).values():
                view.zero_()
        return row, trains

    def stream(self, purpose: str, inherited: bool = False) -> Stream:
        """Each member's stream. An `inherited` one, as for a test set, is also its donor's."""
        seeds = [config.seed for config in self.configs]
        return Stream(purpose, seeds, () if inherited else self.generations, self.device)

    def column(self, setting: Callable[[C], float], dtype: torch.dtype = torch.int64) -> Tensor:
        """A setting that may differ between members, as a (K, 1) tensor."""
        return torch.tensor([[setting(config)] for config in self.configs], dtype=dtype, device=self.device)

    def chunks(self, count: int) -> Iterator[Tensor]:
        """The rows 0 to `count` of a stream, as pieces (1, n) that are small enough to evaluate."""
        yield from torch.arange(count, device=self.device)[None].split(2 * self.config.train.batch, 1)

    def train_step(self) -> Tensor:
        """One update of every member. It returns their losses, and never waits for the device."""
        seeds = None
        if self.config.model.dropout:
            seeds = (self._dropout.bits(self._step, self.model.layers) >> 32).int()
        losses = self.loss(self._step, lambda tokens, read: self.model.hidden(tokens, read, seeds=seeds))
        leaves = {name: weight for name, weight in self.model.weights.items() if weight.requires_grad}
        grads = torch.autograd.grad(losses.sum(), list(leaves.values()), allow_unused=True)
        for name, grad in zip(leaves, grads, strict=True):
            if grad is not None:
                self._grads[name].copy_(grad)
        self.optimizer.step(self._step.add_(1))
        return losses.detach()

    @cached_property
    def stepper(self) -> Callable[[], Tensor]:
        """`train_step` as this device runs it best."""
        if self.device == "cpu":
            return self.train_step
        return capture(self.train_step, [self._step, *self._state.values()])

    def advance(self, start: int, stop: int) -> None:
        every = self.config.train.eval_every
        if start == 0:
            self._evaluate(0)
        self._step.fill_(start)
        while start < stop:
            end = min(stop, (start // every + 1) * every)
            self._log(start, torch.stack([self.stepper() for _ in range(start, end)], 1).tolist())
            if end % every == 0:
                self._evaluate(end)
            start = end

    def _log(self, start: int, losses: list[list[float]]) -> None:
        for config, trial, window, own in zip(self.configs, self.trials, self._unlogged, losses, strict=True):
            for step, loss in enumerate(own, start + 1):
                window.append(loss)
                if step % config.train.log_every == 0 or not math.isfinite(loss):
                    trial.report({"train_loss": fmean(window)}, step)
                    window.clear()

    def _evaluate(self, step: int, last: bool = False) -> None:
        with torch.no_grad():
            metrics = {name: values.tolist() for name, values in self.measure(step, last).items()}
        for member, trial in enumerate(self.trials):
            trial.report({name: values[member] for name, values in metrics.items()}, step)

    def finish(self) -> None:
        steps = self.config.train.steps
        for trial, window in zip(self.trials, self._unlogged, strict=True):
            if window:
                trial.report({"train_loss": fmean(window)}, steps)
        self._evaluate(steps, last=True)
        with torch.no_grad():
            for name, (first, table) in self.profile().items():
                for trial, row in zip(self.trials, table.tolist(), strict=True):
                    for place, value in enumerate(row, first):
                        trial.report({name: value}, place)
        for trial, row, generation in zip(self.trials, self.model.flat, self.generations, strict=True):
            transfer.save_weights(self.layout, row, generation, trial.outputs)

    def state(self, member: int) -> dict[str, Any]:
        tensors = {name: self.layout.named(flat[member].cpu()) for name, flat in self._state.items()}
        return tensors | {"unlogged": self._unlogged[member]}

    def load(self, member: int, state: dict[str, Any]) -> None:
        for part, flat in self._state.items():
            for name, view in self.layout.named(flat[member]).items():
                view.copy_(state[part][name])
        self._unlogged[member] = list(state["unlogged"])

    @classmethod
    def describe(cls, config: C) -> dict[str, float | str]:
        layout = Layout(config.model, cls.interface(config))
        flops = layout.flops() * config.train.batch * config.train.steps
        return {"parameters": layout.count, "block_parameters": layout.block_count, "flops": float(flops)}

    @classmethod
    def steps(cls, config: C) -> int:
        return config.train.steps

    @classmethod
    def shape(cls, config: C) -> list[Any]:
        model = config.model.model_dump(exclude={"weight_std", "position_std", "input_std"})
        train = config.train.model_dump(include={"batch", "precision", "eval_every", "test_sequences"})
        return [model, train, vars(cls.interface(config))]

    @classmethod
    def size(cls, config: C, device: str) -> int:
        """A GPU is saturated by 16 of the papers' models. A core is fastest while they stay in its cache."""
        activations = config.train.batch * cls.interface(config).length * config.model.width
        budget = CPU_ACTIVATIONS if device == "cpu" else GPU_ACTIVATIONS // config.model.layers
        return max(1, min(64, budget // activations))

    @classmethod
    def kind(cls, config: C) -> tuple[int, ...]:
        """The backward pass stops at the lowest component that any member trains."""
        frozen = _frozen(config)
        return tuple(int(part in frozen) for part in components(config.model.layers))

    @classmethod
    def periods(cls, config: C) -> list[int]:
        return [config.train.eval_every]

    @classmethod
    def prefixes(cls, config: C) -> list[sweeper.Prefix]:
        """Nothing in training reads `train.steps`."""
        endless = config.model_copy(update={"train": config.train.model_copy(update={"steps": 0})})
        return [sweeper.Prefix(config.train.steps, endless)]


def _frozen(config: Config) -> set[str]:
    return set(config.transfer.taken(config.model.layers) if config.transfer.freeze else ())
