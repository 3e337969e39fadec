"""The Triton kernels in the interpreter and through the compiler. tests/gpu/ has them in bf16, and in a graph."""

import os
import subprocess
import sys

import pytest
import torch

from tests.support import ROOT, TINY_REGRESSION, make_stack, values
from trainables import regression
from trainables.transformer import blocks, kernels
from trainables.transformer.blocks import Options, Weights

pytest.importorskip("triton", reason="Triton is built for Linux only")

from trainables.transformer.kernels import check
from trainables.transformer.kernels.gpu import adamw, dense, dropout, fused, tiles

interpreted = pytest.mark.skipif(
    torch.cuda.is_available(), reason="tests/gpu/ runs the kernels on the device"
)


@interpreted
@pytest.mark.parametrize(
    ("members", "sequences", "length", "width", "options"),
    [
        (1, 1, 99, 128, Options(8, "relu", 0.1, torch.bfloat16)),
        (2, 2, 35, 48, Options(4, "gelu", 0.1, torch.bfloat16)),
        (1, 1, 70, 96, Options(4, "gelu", 0, torch.bfloat16)),
        (1, 1, 20, 256, Options(4, "gelu_tanh", 0.1, torch.bfloat16)),
        (1, 1, 17, 136, Options(2, "gelu", 0.1, torch.bfloat16)),
        (1, 1, 256, 24, Options(1, "gelu_tanh", 0.2, torch.bfloat16)),
        (2, 2, 17, 16, Options(2, "gelu", 0.5, torch.bfloat16)),
        (1, 1, 70, 128, Options(2, "relu", 0.1, torch.float32)),
        (2, 2, 35, 40, Options(2, "gelu", 0.1, torch.float32)),
    ],
)
def test_the_blocks_kernels_match_their_twin_forward_and_backward(
    members, sequences, length, width, options, monkeypatch
):
    """The tiles are those of the options' type. The numbers are always float32, for a tight tolerance."""
    chosen_tiles = tiles.choose(length, width, options.heads, options.dtype, tiles.H100)
    monkeypatch.setattr(tiles, "choose", lambda *_: chosen_tiles)
    monkeypatch.setitem(kernels.gpu.LIMITS, torch.float32, kernels.gpu.LIMITS[options.dtype])
    torch.manual_seed(0)
    x, grad = torch.randn(2, members, sequences, length, width)
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    weights = [torch.randn(members, 1, *s) / shape[0] ** 0.5 for shape in shapes for s in (shape, shape[1:])]
    seeds = torch.randint(2**31, (members, 1), dtype=torch.int32)

    def run(function, dtype):
        stream, *rest = leaves = [tensor.to(dtype, copy=True).requires_grad_() for tensor in (x, *weights)]
        chosen = Options(options.heads, options.activation, options.dropout, dtype)
        y = function(stream, Weights(*rest), seeds, chosen, slice(0, None, 2))
        return y, [y, *torch.autograd.grad(y, leaves, grad[:, :, ::2].to(dtype))]

    (y, ours), (_, exact) = run(fused.blocks, torch.float32), run(blocks.blocks, torch.float64)
    assert "_Blocks" in y.grad_fn.next_functions[0][0].next_functions[0][0].name()
    for got, want in zip(ours, exact, strict=True):
        assert (got - want).norm() < 2e-6 * want.norm()


@interpreted
def test_a_stack_on_the_kernels_trains_as_on_the_plain_path(tmp_path):
    base = TINY_REGRESSION | {
        "task.pairs": 9,
        "model.heads": 1,
        "model.layers": 2,
        "train.batch": 2,
        "train.test_sequences": 2,
    }
    settings = [
        {"train.log_every": 1, "train.eps": 1e-4} | own for own in ({}, {"seed": 1, "train.clip": 0.1})
    ]
    plain, fast = (make_stack(regression, settings, tmp_path, base) for _ in range(2))
    fast.model.blocks, fast.optimizer.update = fused.blocks, adamw.update
    plain.advance(0, 2), fast.advance(0, 2)
    assert values(fast.trials[1]) == pytest.approx(values(plain.trials[1]), rel=1e-5)
    torch.testing.assert_close(fast.model.flat, plain.model.flat, rtol=0, atol=1e-6)


@interpreted
def test_the_check_passes_sound_kernels_and_catches_wrong_or_oversized_ones(monkeypatch):
    import triton

    monkeypatch.setitem(kernels.gpu.LIMITS, torch.float16, kernels.gpu.LIMITS[torch.bfloat16])
    verdict = lambda: check.blocks.__wrapped__(
        fused.blocks, "cpu", 16, 16, Options(1, "gelu", 0.1, torch.float16)
    )
    assert check.adamw(adamw.update, "cpu") is None
    assert verdict() is None

    assemble = fused._assemble
    monkeypatch.setattr(fused, "_assemble", lambda parts: assemble(parts * 1.01))
    assert "disagree with plain PyTorch" in verdict()

    class TooLarge:
        def __getitem__(self, grid):
            raise triton.OutOfResources(200_000, 100_000, "shared memory")

    monkeypatch.setattr(dense, "norm_qkv", TooLarge())
    assert "can't run on this device" in verdict()


@interpreted
@pytest.mark.parametrize("read", [slice(None), slice(0, None, 2), slice(-1, None), slice(4, None, 6)])
def test_the_dropout_kernel_drops_what_its_twin_does_at_the_positions_read(read):
    torch.manual_seed(0)
    site = blocks.DropoutSite(1, (3, 2, 17, 20), read)
    values, grad = torch.randn(2, 2, *site.shape)[..., read, :]
    seed = torch.randint(2**31, (2,), dtype=torch.int32)

    def run(drop):
        dropped = drop(leaf := values.clone().requires_grad_(), seed, site, 0.3)
        return dropped, *torch.autograd.grad(dropped, leaf, grad)

    torch.testing.assert_close(run(dropout.drop), run(blocks.plain_dropout), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("length", "width", "heads", "batch"),
    [(99, 368, 4, 8), (99, 36, 4, 8), (99, 256, 1, 8), (257, 64, 2, 8), (128, 128, 8, 2**14)],
)
def test_other_shapes_are_left_to_the_plain_path(length, width, heads, batch):
    assert not kernels.gpu.covers((1, batch, length, width), Options(heads, "relu", 0, torch.bfloat16))


@pytest.mark.parametrize(
    ("gpu", "kilobytes", "shapes"),
    [
        ("1g.5gb", 163, ["bf16,256,256,4,gelu_tanh,0"]),
        ("L4", 99, ["float32,79,128,2,gelu,0.1"]),
        ("H100", 227, ["bf16,99,128,8,relu,0.1", "float32,31,24,2,gelu,0,frozen"]),
        ("T4", 64, ["float32,99,128,8,relu,0.1"]),
    ],
)
def test_every_kernel_compiles_with_fused_arithmetic_and_fits_in_shared_memory(
    gpu, kilobytes, shapes, tmp_path
):
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.trainables.transformer.compile_kernels", gpu, *shapes]
    done = subprocess.run(
        command,
        env=env | {"TRITON_CACHE_DIR": str(tmp_path), "TRITON_DEFAULT_FP_FUSION": "0"},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    usage = [line.split() for line in done.stdout.splitlines()]
    for_blocks = ["apply_dropout"] if gpu == "T4" else tiles.Tiles._fields
    assert {name for name, *_ in usage} == {*for_blocks, "adamw"}
    assert {fused_arithmetic for *_, fused_arithmetic in usage} == {"True"}
    assert max(int(shared) for _, shared, *_ in usage) <= kilobytes * 1024
