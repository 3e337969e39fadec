"""Compile each launch of a training step for a GPU that need not be here, and print its shared memory."""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from trainables.transformer.blocks import Options, Weights
from trainables.transformer.kernels import adamw, fused

POINTERS = {torch.float32: "*fp32", torch.bfloat16: "*bf16", torch.int32: "*i32"}
TARGET = GPUTarget("cuda", int(sys.argv[1]), 32)


def compile_in_place_of_running(kernel, *arguments, grid, warmup, **options):
    given = dict(zip(kernel.arg_names, arguments, strict=False)) | options
    signature, constants, aligned = {}, {}, {}
    for index, parameter in enumerate(kernel.params):
        value = given.pop(parameter.name)
        if parameter.is_constexpr:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        else:
            signature[parameter.name] = POINTERS[value.dtype] if torch.is_tensor(value) else "i32"
            if not parameter.do_not_specialize:
                aligned[index,] = [["tt.divisibility", 16]]
    compiled = triton.compile(ASTSource(kernel, signature, constants, aligned), TARGET, given)
    assert compiled.asm["cubin"]
    print(kernel.__name__, compiled.metadata.shared)


triton.JITFunction.run = compile_in_place_of_running
adamw.update(*torch.zeros(6, 2, 16), torch.zeros(5, 2, 1))
for length, width, options, trains in [
    (99, 128, Options(8, "relu", 0.1, torch.bfloat16), True),
    (79, 128, Options(4, "gelu", 0, torch.bfloat16), False),
    (79, 32, Options(2, "gelu_tanh", 0, torch.bfloat16), True),
]:
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    weights = [torch.zeros(1, 1, *s, requires_grad=trains) for shape in shapes for s in (shape, shape[1:])]
    x = torch.zeros(1, 2, length, width, requires_grad=True)
    fused.blocks(x, Weights(*weights), torch.zeros(1, 1, dtype=torch.int32), options).sum().backward()
