"""The ways in which CUDA's operations differ from the CPU's, other than in rounding."""

import re
from functools import partial

import torch

# What a CPU raises at once, and a GPU by an assertion in the kernel
ASSERTS = re.compile(r"out of (range|bounds)|should be between 0 and 1")


def kernel(gpu, func):
    """The function that runs an operation. As on a GPU, a graph keeps the algorithm that it was captured with."""
    if gpu.stand_in:
        return partial(gpu.stand_in, func)
    shuffle = ATOMIC.get(func.overloadpacket.__name__.removesuffix("_"))
    return partial(_run, gpu, func, None if torch.are_deterministic_algorithms_enabled() else shuffle)


def _run(gpu, func, shuffle, *args, **kwargs):
    try:
        return func(*(shuffle(gpu.order, *args) if shuffle else args), **kwargs)
    except (IndexError, RuntimeError) as error:
        is_late = func.overloadpacket is torch.ops.aten._assert_async  # it shows only at the next call
        if not (is_late or ASSERTS.search(str(error))):
            raise
        gpu.error = "device-side assert triggered"
        if not is_late:
            gpu.check()


def _embedding_backward(order, grad, indices, *rest):
    shuffled = torch.randperm(indices.numel(), generator=order)
    return grad.flatten(0, -2)[shuffled], indices.flatten()[shuffled], *rest


def _index_add(order, total, axis, indices, values):
    shuffled = torch.randperm(len(indices), generator=order)
    return total, axis, indices[shuffled], values.index_select(axis, shuffled)


def _scatter_add(order, total, axis, indices, values):
    shuffled = torch.randperm(indices.shape[axis], generator=order)
    return total, axis, indices.index_select(axis, shuffled), values.index_select(axis, shuffled)


# These add with atomics, and so in any order, unless torch is told to be deterministic.
ATOMIC = {
    "embedding_dense_backward": _embedding_backward,
    "index_add": _index_add,
    "scatter_add": _scatter_add,
}


def flatten_rnn_weights(weights, *_):
    """cuDNN copies an RNN's weights into a buffer of its own, and points each parameter there."""
    for weight in weights:
        weight.set_(weight.clone())
