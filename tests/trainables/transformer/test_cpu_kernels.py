import os
import subprocess
import sys

import pytest
import torch

from tests.support import ROOT, TINY_REGRESSION, curves, make_stack, values
from trainables import regression
from trainables.transformer import blocks
from trainables.transformer.blocks import ACTIVATIONS, EVERY, Options, Weights
from trainables.transformer.kernels import check
from trainables.transformer.kernels.cpu import fused, loops

BASE = TINY_REGRESSION | {"train.batch": 16, "train.log_every": 1, "train.eps": 1e-4}


@pytest.mark.parametrize(
    ("shape", "heads", "activation", "dropout", "read"),
    [
        ((2, 32, 31, 48), 4, "gelu", 0, slice(0, None, 2)),
        ((1, 19, 5, 7), 1, "gelu_tanh", 0.3, EVERY),
        ((3, 40, 23, 10), 5, "relu", 0.1, slice(-1, None)),
        ((1, 70, 1, 6), 6, "gelu", 0, slice(-1, None)),
        ((1, 3, 128, 128), 2, "gelu", 0.1, slice(3, 100, 7)),
    ],
)
def test_the_kernels_match_their_twin_forward_and_backward(shape, heads, activation, dropout, read):
    torch.manual_seed(0)
    (x, grad), members, width = torch.randn(2, *shape), shape[0], shape[3]
    sizes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    weights = [torch.randn(members, 2, *s) / size[0] ** 0.5 for size in sizes for s in (size, size[1:])]
    seeds = torch.randint(2**31, (members, 2), dtype=torch.int32)

    def run(function, dtype):
        stream, *rest = leaves = [tensor.to(dtype, copy=True).requires_grad_() for tensor in (x, *weights)]
        y = function(stream, Weights(*rest), seeds, Options(heads, activation, dropout, dtype), read)
        return [y, *torch.autograd.grad(y, leaves, grad[:, :, read].to(dtype))]

    for got, want in zip(run(fused.blocks, torch.float32), run(blocks.blocks, torch.float64), strict=True):
        assert (got - want).norm() < 2e-6 * want.norm()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_and_its_slope_are_right_far_from_zero_too(name):
    x = torch.cat([torch.linspace(-12, 12, 4000), torch.logspace(-20, 6, 400), -torch.logspace(-20, 6, 400)])
    slopes = x.view(-1, 1, fused.LANES).repeat(1, 2, 1)
    out, exact = torch.empty_like(slopes), x.double().requires_grad_()
    loops.activate(slopes.numpy(), out.numpy(), fused.ACTIVATIONS[name])
    ACTIVATIONS[name](exact).sum().backward()
    torch.testing.assert_close(out[:, 0].flatten().double(), ACTIVATIONS[name](exact), rtol=5e-7, atol=5e-7)
    torch.testing.assert_close(slopes[:, 0].flatten().double(), exact.grad, rtol=0, atol=1e-6)


def test_a_stack_on_the_kernels_trains_as_on_the_plain_path(tmp_path):
    plain, fast = (make_stack(regression, [{}, {"seed": 1}], tmp_path, BASE) for _ in range(2))
    plain.model.blocks = blocks.blocks
    plain.advance(0, 2), fast.advance(0, 2)
    assert (fast.model.blocks, fast.trials[0].info["kernels"]) == (fused.blocks, "blocks")
    assert values(fast.trials[1]) == pytest.approx(values(plain.trials[1]), rel=1e-5)
    torch.testing.assert_close(fast.model.flat, plain.model.flat, rtol=0, atol=1e-6)


def test_a_member_that_diverges_is_seen_to_and_changes_no_bit_of_another(tmp_path):
    calm, wild = (make_stack(regression, [{}, {"train.lr": lr}], tmp_path, BASE) for lr in (1e-2, 1e30))
    calm.advance(0, 5), wild.advance(0, 5)
    assert [trial.diverged for trial in wild.trials] == [False, True]
    assert curves(wild.trials[0]) == curves(calm.trials[0])


def test_a_failed_check_is_said_and_leaves_the_plain_path(tmp_path, monkeypatch):
    sound = fused.blocks
    monkeypatch.setattr(fused, "blocks", lambda *given: sound(*given) * 1.001)
    stack = make_stack(regression, [{}], tmp_path, BASE)
    assert (stack.model.blocks, stack.trials[0].info["kernels"]) == (blocks.blocks, "none")
    assert "The blocks kernels disagree with plain PyTorch" in stack.trials[0].warnings[0]


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dropout", [0, 0.1, 0.5])
def test_sound_kernels_pass_the_check(activation, dropout):
    assert check.blocks(fused.blocks, "cpu", 7, 10, Options(2, activation, dropout, torch.float32)) is None


def test_they_pass_it_with_vectors_of_eight_too(tmp_path):
    program = "from trainables.transformer import kernels as k; print(k.examine(), k.cpu.fused.LANES)"
    env = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    said = subprocess.check_output([sys.executable, "-c", program], env=os.environ | env, cwd=ROOT, text=True)
    assert said == "They agree with plain PyTorch on this processor. 8\n"
