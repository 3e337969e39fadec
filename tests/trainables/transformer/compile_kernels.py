"""Compile each launch of a training step for a GPU that need not be here.

    python -m tests.trainables.transformer.compile_kernels GPU CASE...

A case is PRECISION,LENGTH,WIDTH,HEADS,ACTIVATION,DROPOUT, and may end in `,frozen`.
It prints each kernel's bytes of shared memory, a thread's registers, the bytes that a thread spills, and whether
products and sums are fused.
"""

import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from trainables.transformer.blocks import Options, Weights
from trainables.transformer.kernels.gpu import AMPERE, adamw, fused, tiles

POINTERS = {torch.float32: "*fp32", torch.bfloat16: "*bf16", torch.int32: "*i32"}
PRECISIONS = {"float32": torch.float32, "bf16": torch.bfloat16}
GPUS = {
    "T4": (75, tiles.DeviceProperties(64 * 1024, 40)),
    "1g.5gb": (80, tiles.DeviceProperties(163 * 1024, 14)),
    "L4": (89, tiles.DeviceProperties(99 * 1024, 58)),
    "H100": (90, tiles.H100),
}
CAPABILITY, CHIP = GPUS[sys.argv[1]]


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
    source = ASTSource(kernel, signature, constants, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", CAPABILITY, 32), given)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(compiled.asm["cubin"])
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    registers, spills = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    print(kernel.__name__, compiled.metadata.shared, registers, spills, compiled.metadata.enable_fp_fusion)


triton.JITFunction.run, tiles.properties_of = compile_in_place_of_running, lambda device: CHIP
blocks = fused.blocks if divmod(CAPABILITY, 10) >= AMPERE else fused.unfused
adamw.update(*torch.zeros(6, 2, 16), torch.zeros(5, 2, 1))
for case in sys.argv[2:]:
    precision, length, width, heads, activation, dropout, *frozen = case.split(",")
    width, options = int(width), Options(int(heads), activation, float(dropout), PRECISIONS[precision])
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    weights = [
        torch.zeros(1, 1, *s, requires_grad=not frozen) for shape in shapes for s in (shape, shape[1:])
    ]
    x = torch.zeros(1, 2, int(length), width, requires_grad=True)
    blocks(x, Weights(*weights), torch.zeros(1, 1, dtype=torch.int32), options).sum().backward()
