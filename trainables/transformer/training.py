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
Hidden = Callable[[Tensor, slice], Tensor]  # returns the last residual stream, with this step's dropout

MAX_MEMBERS = 64
CPU_ACTIVATIONS = 400_000  # numbers in a stack's residual stream
GPU_BYTES = 4 * 10**9  # what a 5 GB MIG instance has beside CUDA's own context
FIXED_BYTES = 5 * 10**8  # of those, for what does not grow with a stack: data, and fitting a few probes
PARAMETER_COPIES = (
    15  # a member's copies of its parameters: the optimizer's, the folded ones, and their gradients
)
# The logits, their softmax, and the gradient of each.
LOGIT_COPIES = 4
# Blocks' worth of activations that the backward pass holds for a moment.
BACKWARD_BLOCKS = 4
# Likewise for an evaluation, which can't use the memory that the step's graph keeps.
EVALUATION_BLOCKS = 5


class Training(Loop[C]):
    """A stack of transformers on a task. A subclass gives the task: `interface`, `loss` and `measure`."""

    @classmethod
    @abstractmethod
    def interface(cls, config: C) -> Interface: ...

    @abstractmethod
    def loss(self, step: Tensor, hidden: Hidden) -> Tensor:
        """Return each member's loss (K,) on its batch for `step`, given `hidden(tokens, positions to read)`.

        A GPU records this once and replays it, so it must not read a tensor's value in Python.
        """

    def profile(self) -> dict[str, tuple[int, Tensor]]:
        """Return the finished model's curves along an axis other than steps, as (first x, values (K, n))."""
        return {}

    def __init__(self, configs: Sequence[C], trials: Sequence[sweeper.Trial]) -> None:
        super().__init__(configs, trials)
        config = self.config
        self.generations = [transfer.generation_after(trial.needs.get("donor")) for trial in trials]
        self.layout = Layout(config.model, self.interface(config))
        rows = [self._initial_rows(member) for member in range(len(configs))]
        flat, lr_scale, decays = (torch.stack(column).to(self.device) for column in zip(*rows, strict=True))
        frozen_in_all = set.intersection(*map(_frozen, configs))
        self.model = Transformer(self.layout, flat, _compute_dtype(config), frozen_in_all)
        self.optimizer = Optimizer(flat, lr_scale, decays, [c.train for c in configs])
        kernels.install(self.model, self.optimizer, config.train.batch, trials)
        self._grads = self.layout.views(self.optimizer.grad)
        self._dropout_stream = self.stream("dropout")

    def _initial_rows(self, member: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return a member's initial weights, its `lr_scale` (0 where frozen), and its weight decays."""
        config = self.configs[member]
        row = self.layout.initial(config.model, config.seed_of("init"), self.generations[member])
        row = row.to(self.dtype)
        lr_scale = torch.ones_like(row)
        taken = config.transfer.taken(config.model.layers)
        if taken:
            donor = self.trials[member].needs["donor"]
            transfer.copy_from_donor(transfer.component_views(self.layout, row, taken), donor)
            for view in transfer.component_views(self.layout, lr_scale, list(_frozen(config))).values():
                view.zero_()
        decays = torch.zeros_like(row)
        for view in self.layout.named_views(decays).values():
            view.fill_(config.train.decay_of(view.dim()))
        return row, lr_scale, decays

    def stream(self, purpose: str, inherited: bool = False) -> Stream:
        """Return the members' stream for training, or an `inherited` one for testing, which donors share."""
        if inherited:
            return Stream(purpose, self.seeds("eval"), device=self.device)
        return Stream(purpose, self.seeds("batches"), self.generations, self.device)

    def column(self, setting: Callable[[C], float], dtype: torch.dtype = torch.int64) -> Tensor:
        """Return a setting that may differ between members, as a (K, 1) tensor."""
        return torch.tensor([[setting(config)] for config in self.configs], dtype=dtype, device=self.device)

    def chunks(self, count: int) -> Iterator[Tensor]:
        """Yield the rows 0 to `count` of a stream, in chunks (1, n) that are small enough to evaluate."""
        yield from torch.arange(count, device=self.device)[None].split(2 * self.config.train.batch, 1)

    def backward(self, step: Tensor) -> Tensor:
        seeds = None
        if self.config.model.dropout:
            seeds = (self._dropout_stream.bits(step, self.model.layers) >> 32).int()
        losses = self.loss(step, lambda tokens, read: self.model.hidden(tokens, read, seeds=seeds))
        trainable = {name: weight for name, weight in self.model.weights.items() if weight.requires_grad}
        grads = torch.autograd.grad(losses.sum(), list(trainable.values()), allow_unused=True)
        for name, grad in zip(trainable, grads, strict=True):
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
            curves = self.profile()
        for name, (first_x, table) in curves.items():
            for trial, values in zip(self.trials, table.tolist(), strict=True):
                for x, value in enumerate(values, first_x):
                    trial.report({name: value}, x)

    def export(self, member: int, folder: Path) -> None:
        transfer.save_weights(self.layout, self.model.flat[member], self.generations[member], folder)

    @classmethod
    def disk(cls, config: C) -> tuple[int, int]:
        layout = Layout(config.model, cls.interface(config))
        weight_bytes = layout.size * cls.weights_dtype(config).itemsize
        return weight_bytes, 3 * weight_bytes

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
        """Return how many members fit in a core's cache, where they are fastest, or on the smallest MIG instance.

        A larger GPU gets no more: on an H100, 16 of the papers' models are only 4% faster a model than 8.
        """
        layout = Layout(config.model, cls.interface(config))
        tokens = config.train.batch * layout.interface.length
        if device == "cpu":
            members = CPU_ACTIVATIONS // (tokens * config.model.width)
        else:
            blocks = config.model.layers + BACKWARD_BLOCKS + EVALUATION_BLOCKS
            activation_bytes = tokens * blocks * cls.activation_bytes(config)
            logits = tokens * (layout.interface.outputs or layout.interface.inputs)
            probe_features = cls.probe_states(config) * config.model.width
            numbers = PARAMETER_COPIES * layout.size + LOGIT_COPIES * logits + probe_features
            member_bytes = activation_bytes + numbers * cls.weights_dtype(config).itemsize
            members = (GPU_BYTES - FIXED_BYTES) // member_bytes
        return max(1, min(MAX_MEMBERS, members))

    @classmethod
    def probe_states(cls, config: C) -> int:
        """Return how many hidden states of one member an evaluation holds at once, for a probe."""
        return 0

    @classmethod
    def activation_bytes(cls, config: C) -> int:
        """Return the bytes that a block on a GPU saves of each token, for the backward pass."""
        model = config.model
        length = cls.interface(config).length
        options = Options(model.heads, model.activation, model.dropout, _compute_dtype(config))
        itemsize = options.dtype.itemsize
        if kernels.gpu.covers((1, 1, length, model.width), options):
            return 6 * model.width * itemsize
        per_feature = 2 * cls.weights_dtype(config).itemsize + 14 * itemsize
        per_attention_weight = itemsize
        if model.dropout:  # a mask has a byte for each number
            per_feature += 2
            per_attention_weight += itemsize + 1
        return model.width * per_feature + model.heads * length * per_attention_weight

    @classmethod
    def kind(cls, config: C) -> tuple[int, ...]:
        """Return which components are frozen, since the backward pass stops at the lowest that any member trains."""
        frozen = _frozen(config)
        if not frozen:
            return ()
        return tuple(int(name in frozen) for name in components(config.model.layers))


@cache
def _always_common() -> list[str]:
    """Return the fields that the transformer itself needs in common, even if a subclass marks them `Varies`."""
    common, _ = split(Config())
    return list(common)


def _compute_dtype(config: Config) -> torch.dtype:
    """Return the dtype of the blocks' matrix products."""
    return torch.bfloat16 if config.train.precision == "bf16" else Loop.weights_dtype(config)


def _frozen(config: Config) -> set[str]:
    """Return the components that do not train."""
    if not config.transfer.freeze:
        return set()
    return set(config.transfer.taken(config.model.layers))
