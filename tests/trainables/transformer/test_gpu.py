import pytest
import torch

from tests.support import TINY_REGRESSION, curves, make_stack, values
from trainables import regression
from trainables.transformer.blocks import Options

pytestmark = pytest.mark.gpu
SEEDS = [{"seed": 0}, {"seed": 1, "train.clip": 0.5}]
PAPER = {"train.precision": "bf16", "train.steps": 50, "train.eval_every": 25}


def trained(folder, base, device="cuda"):
    stack = make_stack(regression, SEEDS, folder, base, device=device)
    stack.advance(0, 50)
    stack.finish()
    return stack


@pytest.mark.parametrize(
    ("length", "width", "heads", "activation", "dropout"),
    [
        (99, 128, 8, "relu", 0.1),
        (79, 128, 4, "gelu", 0),
        (79, 64, 4, "gelu", 0),
        (79, 32, 2, "gelu_tanh", 0),
        (79, 16, 2, "gelu_tanh", 0),
        (31, 48, 4, "gelu", 0.1),
        (200, 96, 4, "gelu", 0),
        (256, 256, 4, "gelu", 0.1),
    ],
)
def test_the_kernels_pass_their_check_on_the_device(length, width, heads, activation, dropout):
    from trainables.transformer.kernels import check
    from trainables.transformer.kernels.gpu import adamw, fused

    assert (
        check.blocks(fused.blocks, "cuda", length, width, Options(heads, activation, dropout, torch.bfloat16))
        is None
    )
    assert check.adamw(adamw.update, "cuda") is None


def test_the_graph_on_a_gpu_follows_the_cpu(tmp_path):
    base = TINY_REGRESSION | {"train.precision": "float64"}
    for gpu, cpu in zip(trained(tmp_path, base).trials, trained(tmp_path, base, "cpu").trials, strict=True):
        assert values(gpu) == pytest.approx(values(cpu), rel=1e-8, abs=1e-10)


def test_the_papers_step_takes_the_kernels_and_repeats_bit_for_bit(tmp_path):
    first, second = trained(tmp_path, PAPER), trained(tmp_path, PAPER)
    assert first.trials[0].info["kernels"] == "adamw, blocks"
    assert not first.trials[0].warnings
    assert [curves(trial) for trial in first.trials] == [curves(trial) for trial in second.trials]


def test_a_step_never_waits_for_the_device(tmp_path):
    stack = make_stack(regression, SEEDS, tmp_path, PAPER, device="cuda")
    stack.stepper()
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = stack.stepper()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses.isfinite().all()
