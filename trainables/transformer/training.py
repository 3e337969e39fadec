"""A stack of transformers, for the loop to train."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

import sweeper
from sweeper.nn import Loop, Optimizer, deterministic, split
from trainables.streams import Stream
from trainables.transformer import kernels, transfer
from trainables.transformer.blocks import Options
from trainables.transformer.config import Config, components
from trainables.transformer.model import Transformer
from trainables.transformer.parameters import Interface, Layout

C = TypeVar("C", bound=Config)
Hidden = Callable[[Tensor, slice], Tensor]  # the last residual stream, with this step's dropout

CPU_ACTIVATIONS = 400_000  # numbers in a stack's residual stream
GPU_BYTES = 4 * 10**9  # what a 5 GB MIG instance has beside CUDA's own context
FIXED_BYTES = 5 * 10**8  # of those, for what does not grow with a stack: data, and fitting a few probes
PARAMETER_COPIES = (
    15  # a member's copies of its parameters: the optimizer's, the folded ones, and their gradients
)
LOGIT_COPIES = 4  # the logits, their softmax, and the gradient of each
BACKWARD_BLOCKS = 4  # blocks' worth of activations that the backward pass holds for a moment
EVALUATION_BLOCKS = 5  # likewise for an evaluation, which can't use the memory that the step's graph keeps


class Training(Loop[C]):
    """A stack of transformers on a task. A subclass gives the task: `interface`, `loss` and `measure`."""

    @classmethod
    @abstractmethod
    def interface(cls, config: C) -> Interface: ...

    @abstractmethod
    def loss(self, step: Tensor, hidden: Hidden) -> Tensor:
        """Each member's loss (K,) on its batch for `step`, given `hidden(tokens, positions to read)`.

        A GPU records this once and replays it, so it must not read a tensor's value in Python.
        """

    def profile(self) -> dict[str, tuple[int, Tensor]]:
        """Curves (K, n) of the finished model along something other than steps, each with its first place."""
        return {}

    def __init__(self, configs: Sequence[C], trials: Sequence[sweeper.Trial]) -> None:
        super().__init__(configs, trials)
        config = self.config
        self.generations = [transfer.generation_after(trial.needs.get("donor")) for trial in trials]
        self.layout = Layout(config.model, self.interface(config))
        members = zip(*map(self._initial_rows, range(len(configs))), strict=True)
        flat, lr_scale, decays = (torch.stack(rows).to(self.device) for rows in members)
        self.model = Transformer(
            self.layout, flat, _compute_dtype(config), set.intersection(*map(_frozen, configs))
        )
        self.optimizer = Optimizer(flat, lr_scale, decays, [c.train for c in configs])
        kernels.install(self.model, self.optimizer, config.train.batch, trials)
        self._grads = self.layout.views(self.optimizer.grad)
        self._dropout = self.stream("dropout")

    def _initial_rows(self, member: int) -> tuple[Tensor, Tensor, Tensor]:
        """A member's first weights, which of them train, and the weight decay of each."""
        config = self.configs[member]
        row = self.layout.initial(config.model, config.seed_of("init"), self.generations[member]).to(
            self.dtype
        )
        lr_scale = torch.ones_like(row)
        if taken := config.transfer.taken(config.model.layers):
            transfer.copy_from_donor(
                transfer.component_views(self.layout, row, taken), self.trials[member].needs["donor"]
            )
            for view in transfer.component_views(self.layout, lr_scale, list(_frozen(config))).values():
                view.zero_()
        decays = torch.zeros_like(row)
        for view in self.layout.named_views(decays).values():
            view.fill_(config.train.decay_of(view.dim()))
        return row, lr_scale, decays

    def stream(self, purpose: str, inherited: bool = False) -> Stream:
        """Each member's stream for training. An `inherited` one is for testing, and is also its donor's."""
        seeds = self.seeds("eval" if inherited else "batches")
        return Stream(purpose, seeds, () if inherited else self.generations, self.device)

    def column(self, setting: Callable[[C], float], dtype: torch.dtype = torch.int64) -> Tensor:
        """A setting that may differ between members, as a (K, 1) tensor."""
        return torch.tensor([[setting(config)] for config in self.configs], dtype=dtype, device=self.device)

    def chunks(self, count: int) -> Iterator[Tensor]:
        """The rows 0 to `count` of a stream, as pieces (1, n) that are small enough to evaluate."""
        yield from torch.arange(count, device=self.device)[None].split(2 * self.config.train.batch, 1)

    def backward(self, step: Tensor) -> Tensor:
        seeds = None
        if self.config.model.dropout:
            seeds = (self._dropout.bits(step, self.model.layers) >> 32).int()
        losses = self.loss(step, lambda tokens, read: self.model.hidden(tokens, read, seeds=seeds))
        leaves = {name: weight for name, weight in self.model.weights.items() if weight.requires_grad}
        grads = torch.autograd.grad(losses.sum(), list(leaves.values()), allow_unused=True)
        for name, grad in zip(leaves, grads, strict=True):
            if grad is None:
                self._grads[name].zero_()
            else:
                self._grads[name].copy_(grad)
        return losses

    def named_views(self, row: Tensor, member: int) -> dict[str, Tensor]:
        return self.layout.named_views(row)

    def finish(self) -> None:
        super().finish()
        with torch.no_grad(), deterministic(self.device):
            for name, (first, table) in self.profile().items():
                for trial, row in zip(self.trials, table.tolist(), strict=True):
                    for index, value in enumerate(row, first):
                        trial.report({name: value}, index)

    def export(self, member: int, folder: Path) -> None:
        transfer.save_weights(self.layout, self.model.flat[member], self.generations[member], folder)

    @classmethod
    def disk(cls, config: C) -> tuple[int, int]:
        weights = Layout(config.model, cls.interface(config)).size * cls.weights_dtype(config).itemsize
        return weights, 3 * weights

    @classmethod
    def describe(cls, config: C) -> dict[str, float | str]:
        layout = Layout(config.model, cls.interface(config))
        flops = layout.flops() * config.train.batch * config.train.steps
        return {"parameters": layout.count, "block_parameters": layout.block_count, "flops": float(flops)}

    @classmethod
    def shape(cls, config: C) -> list[Any]:
        """Return what the members of a stack must share: the interface, and each field not marked `Varies`."""
        common, _ = split(config)
        for name in _always_common():
            common[name] = attrgetter(name)(config)
        del common["train.steps"]
        return [common, vars(cls.interface(config))]

    @classmethod
    def size(cls, config: C, device: str) -> int:
        """A core is fastest while a stack stays in its cache.

        Every GPU gets what the smallest MIG instance holds: on an H100, 16 of the papers' models are only
        4% faster a model than 8.
        """
        layout = Layout(config.model, cls.interface(config))
        tokens = config.train.batch * layout.interface.length
        if device == "cpu":
            members = CPU_ACTIVATIONS // (tokens * config.model.width)
        else:
            model, itemsize = config.model, cls.weights_dtype(config).itemsize
            activations = (
                tokens * (model.layers + BACKWARD_BLOCKS + EVALUATION_BLOCKS) * cls.activation_bytes(config)
            )
            logits = tokens * (layout.interface.outputs or layout.interface.inputs)
            numbers = (
                PARAMETER_COPIES * layout.size
                + LOGIT_COPIES * logits
                + cls.probe_states(config) * model.width
            )
            members = (GPU_BYTES - FIXED_BYTES) // (activations + numbers * itemsize)
        return max(1, min(64, members))

    @classmethod
    def probe_states(cls, config: C) -> int:
        """The hidden states of one member that an evaluation holds at once, for a probe."""
        return 0

    @classmethod
    def activation_bytes(cls, config: C) -> int:
        """The bytes that a block on a GPU keeps of each token, for the backward pass."""
        model, length, high = config.model, cls.interface(config).length, cls.weights_dtype(config)
        options = Options(model.heads, model.activation, model.dropout, _compute_dtype(config))
        low, dropout = options.dtype.itemsize, model.dropout > 0
        if kernels.gpu.covers((1, 1, length, model.width), options):
            return 6 * model.width * low
        stream = 2 * high.itemsize + 14 * low + 2 * dropout  # a mask has a byte for each number
        return model.width * stream + model.heads * length * (low + (low + 1) * dropout)

    @classmethod
    def kind(cls, config: C) -> tuple[int, ...]:
        """The backward pass stops at the lowest component that any member trains."""
        frozen = _frozen(config)
        return tuple(int(part in frozen) for part in components(config.model.layers)) if frozen else ()


@cache
def _always_common() -> list[str]:
    """Return the fields that the transformer itself needs in common, even if a subclass marks them `Varies`."""
    common, _ = split(Config())
    return list(common)


def _compute_dtype(config: Config) -> torch.dtype:
    return torch.bfloat16 if config.train.precision == "bf16" else Loop.weights_dtype(config)


def _frozen(config: Config) -> set[str]:
    return set(config.transfer.taken(config.model.layers) if config.transfer.freeze else ())
