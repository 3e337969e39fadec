"""Counts of what full-size stacks do on the simulated GPU: launches, bytes and memory. Nothing is computed or timed.

    python -m tests.simulated_gpu.census

An operation moves each of its tensors once, as if there were no cache. Memory does not fragment.
"""

import math
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

os.environ["TRITON_INTERPRET"] = "1"

import pytest
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from benchmarks import gpu as benchmark
from sweeper.analysis.wording import table
from tests.simulated_gpu.device import simulated
from tests.simulated_gpu.state import tensors
from trainables.transformer import blocks
from trainables.transformer.kernels import check
from trainables.transformer.parameters import Layout

IN_FLOAT32 = ("recycling", "plateau 12x128", "word_selection")
STACKS = {
    **{name: (shape, {}) for name, shape in benchmark.SHAPES.items()},
    **{f"{name}, float32": (benchmark.SHAPES[name], {"train.precision": "float32"}) for name in IN_FLOAT32},
}
PLATEAU_RUN = (benchmark.Shape("entropy_plateau", 0), {})
GATHERING = ("index", "embedding", "gather")  # they read only as much as they write
OVERWRITING = ("copy_", "zero_", "fill_")
_results = {}  # of each operation on the meta device, by the form of its arguments


class Count(NamedTuple):
    launches: int = 0
    bytes: float = 0  # for one model


class Census:
    """A full stack of one of the papers' models, on the simulated GPU."""

    def __init__(self, gpu, stack):
        self._gpu, self.stack, self.members = gpu, stack, len(stack.trials)

    def count(self, work):
        """What `work()` launches and moves."""
        moved = []
        self._gpu.observer = lambda name, args, result: moved.append(_bytes_moved(name, args, result))
        try:
            work()
        finally:
            self._gpu.observer = None
        return Count(sum(map(bool, moved)), sum(moved) / self.members)

    def step(self):
        return self.count(self.stack.train_step)

    def evaluation_share(self):
        """The part of a whole run's bytes that its evaluations, probes and closing measurements move."""
        stack, train = self.stack, self.stack.config.train
        periods = stack.periods(stack.config)
        probe_every = max(periods) // min(periods)  # evaluations
        with torch.no_grad():
            probed = self.count(lambda: stack.measure(stack.evaluations[probe_every], False)).bytes
            plain = self.count(lambda: stack.measure(stack.evaluations[1], False)).bytes
        probes = len(stack.evaluations[::probe_every])
        measuring = (
            probes * probed + (len(stack.evaluations) - probes) * plain + self.count(self.stack.finish).bytes
        )
        return measuring / (measuring + train.steps * self.step().bytes)

    def peak_memory(self):
        """Bytes, over the graph's capture and check, and over an evaluation beside the graph."""
        self.stack.advance(0, 1)
        assert self.stack.trials[0].info["cuda_graph"] == "yes"
        with torch.no_grad():
            self.stack.measure(0, False)
        return self._gpu.memory.peak


@contextmanager
def census(shape, settings):
    """A full stack of a search space's model at the paper's scale, with `settings` laid over its config."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch, simulated() as gpu:
        patch.setattr(check, "blocks", lambda *_: None)
        patch.setattr(check, "adamw", lambda *_: None)
        patch.setattr(Layout, "initial", lambda layout, *_: torch.zeros(layout.size))
        stack = benchmark.full_stack(shape, benchmark.PAPER, Path(folder), settings)
        patch.setattr(stack, "export", lambda member, folder: None)
        gpu.stand_in = _shapes_only
        try:
            yield Census(gpu, stack)
        finally:
            # Constants that were cached during the census have no values, and a later test would reuse them.
            blocks._identity.cache_clear()
            blocks.causal.cache_clear()


def _shapes_only(func, *args, **kwargs):
    """An operation's results, with their shapes and no values. Large ones are never touched, and so take no memory."""
    name = func.overloadpacket.__name__
    if name in ("lift_fresh", "_unsafe_view", "_local_scalar_dense") or "empty" in name:
        return func(*args, **kwargs)
    if name.endswith("_") and not name.endswith("__"):
        return args[0]
    call = (func, _form(args), _form(list(kwargs.items())))
    if call not in _results:
        _results[call] = _on_meta(func, args, kwargs)
    result = _results[call]
    return _blank(result) if isinstance(result, Tensor) else tree_map_only(Tensor, _blank, result)


def _form(value):
    """All that the shapes of an operation's results can depend on."""
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    return tuple(map(_form, value)) if isinstance(value, list | tuple) else (type(value), value)


def _on_meta(func, args, kwargs):
    def meta(tensor):
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    args, kwargs = tree_map_only(Tensor, meta, (args, kwargs))
    if "device" in kwargs or not tensors(args):
        kwargs["device"] = "meta"
    return func(*args, **kwargs)


def _blank(like):
    blank = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype)
    return blank.zero_() if blank.numel() < 10_000 else blank


def _bytes_moved(name, args, result):
    if "empty" in name or name in ("lift_fresh", "_unsafe_view"):
        return 0
    written = sum(map(_size, tensors(result)))
    if name in GATHERING:
        return 2 * written
    if name.endswith("_like") or name.startswith("new_"):
        return written
    read = sum(map(_size, tensors(args[1:] if name in OVERWRITING else args)))
    if name == "triton.adamw":  # it writes three of the six tensors that it reads
        return 1.5 * read
    if name == "baddbmm":  # the bias is first copied into the result
        return read + 3 * written
    return read + written


def _size(tensor):
    """An axis that is only broadcast takes no bytes."""
    lengths = (length for length, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)
    return tensor.element_size() * math.prod(lengths)


def main():
    rows = []
    for name, stack in STACKS.items():
        with census(*stack) as counted:
            peak, step = counted.peak_memory(), counted.step()
        figures = (counted.members, step.launches, f"{step.bytes / 1e6:,.0f}", f"{peak / 1e9:.2f}")
        rows.append((name, counted.stack.trials[0].info["kernels"], *map(str, figures)))
    print("Counts on the simulated GPU. They are not timings.\n")
    print(table(("stack", "kernels", "models", "launches a step", "MB a model's step", "peak GB"), rows))
    with census(*PLATEAU_RUN) as counted:
        share = counted.evaluation_share()
    print(f"\nEvaluations and probes move {share:.1%} of the bytes of entropy_plateau at the paper's scale.")


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()
