"""Triton's kernels on the simulated GPU. They run in Triton's interpreter, which is taught bfloat16 here."""

import torch
import triton
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from tests.simulated_gpu.state import on_gpu, tensors, unsimulated

_dot, _cast = InterpreterBuilder.create_dot, InterpreterBuilder.cast_impl


def install(gpu, patch):
    patch.setattr(
        triton.runtime.KernelInterface, "__getitem__", lambda kernel, grid: _launcher(gpu, kernel, grid)
    )
    patch.setattr(InterpreterBuilder, "create_dot", _dot_of_any_type)
    patch.setattr(InterpreterBuilder, "cast_impl", _cast_to_any_type)


def _launcher(gpu, kernel, grid):
    name = kernel.fn.__name__

    def run(*args, **kwargs):
        if not gpu.stand_in:
            kernel.run(*args, grid=grid, warmup=False, **kwargs)

    def launch(*args, **kwargs):
        gpu.check()
        gpu.launches[name] += 1
        with unsimulated():
            if not all(on_gpu(tensor) and tensor.is_contiguous() for tensor in tensors(args)):
                raise ValueError(f"{name} was given a tensor on the host, or one that is not contiguous.")
            if gpu.graph:
                gpu.graph.add(run, gpu.graph.addresses((args, kwargs)))
            if gpu.observer:
                gpu.observer(f"triton.{name}", args, None)
            run(*args, **kwargs)

    return launch


def _widened(x):
    """The interpreter keeps bfloat16's bits in integers, and would compute with those."""
    if x.dtype.scalar != tl.bfloat16:
        return x
    return TensorHandle((x.data.astype("uint32") << 16).view("float32"), tl.float32)


def _dot_of_any_type(builder, a, b, *rest):
    return _dot(builder, _widened(a), _widened(b), *rest)


def _cast_to_any_type(builder, x, dtype):
    if dtype.scalar != tl.bfloat16:
        return _cast(builder, _widened(x), dtype)
    bits = torch.tensor(_widened(x).data).bfloat16().view(torch.uint16)
    return TensorHandle(bits.numpy(), tl.bfloat16)
