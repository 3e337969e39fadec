"""The Triton kernels as a stack on a GPU chooses, checks and replays them."""

import pytest
import torch

from sweeper import FastPathError
from tests.gpu import stacks
from tests.gpu.stacks import assert_same_curves, trained
from tests.support import curves, make_stack
from trainables import regression
from trainables.transformer import blocks
from trainables.transformer.blocks import Options
from trainables.transformer.kernels import check

pytestmark = pytest.mark.usefixtures("cuda")
real_gpu = pytest.mark.skipif(
    not torch.cuda.is_available(), reason="it would take minutes in Triton's interpreter"
)
TINY = {
    "model": {"layers": 1, "heads": 1, "width": 16, "dropout": 0.1, "weight_std": 0.2},
    "train": {"steps": 2, "batch": 2, "lr": 1e-3, "test_sequences": 2, "log_every": 1},
    "task.references": False,
}


@pytest.mark.parametrize(
    ("precision", "width", "kernels", "tolerance"),
    [
        ("bf16", 16, "adamw, blocks", 0.02),
        ("float32", 16, "adamw, blocks", 1e-5),
        ("float32", 12, "adamw, dropout", 1e-5),
    ],
)
def test_the_kernels_in_a_graph_follow_the_cpu(tmp_path, precision, width, kernels, tolerance):
    settings = TINY | {"train.precision": precision, "model.width": width}
    on_gpu = trained("regression", tmp_path, "cuda", settings)
    trial = on_gpu.trials[0]
    assert (trial.info["kernels"], trial.info["cuda_graph"], trial.warnings) == (kernels, "yes", [])
    assert_same_curves(on_gpu, trained("regression", tmp_path, "cpu", settings), tolerance)


def test_a_gpu_before_ampere_takes_the_dropout_kernel_and_no_warning(tmp_path, simulated_gpu):
    simulated_gpu.capability = (7, 5)
    stack = stacks.stack("regression", tmp_path, "cuda", TINY | {"train.precision": "float32"})
    stack.train_step()
    assert (stack.trials[0].info["kernels"], stack.trials[0].warnings) == ("adamw, dropout", [])
    assert set(simulated_gpu.launches) == {"adamw", "apply_dropout"}


def test_kernels_that_fail_their_check_leave_the_plain_path(tmp_path, monkeypatch):
    monkeypatch.setattr(check, "blocks", lambda *_: "disagree")
    stack = stacks.stack("regression", tmp_path, "cuda", TINY | {"train.precision": "bf16"})
    assert stack.model.blocks is blocks.blocks and stack.trials[0].info["kernels"] == "adamw"
    assert "The blocks kernels disagree, so they are not used." in stack.trials[0].warnings


def test_a_lack_of_memory_or_a_broken_gpu_is_no_verdict_on_a_kernel(simulated_gpu):
    def crowded(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    def astray(*_):
        simulated_gpu.error = "an illegal memory access was encountered"

    with pytest.raises(torch.OutOfMemoryError):
        check.adamw(crowded, "cuda")
    with pytest.raises(FastPathError):
        check.adamw(astray, "cuda")


@real_gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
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
def test_the_kernels_pass_their_check_at_the_papers_shapes(length, width, heads, activation, dropout, dtype):
    from trainables.transformer.kernels.gpu import fused

    assert (
        check.blocks(fused.blocks, "cuda", length, width, Options(heads, activation, dropout, dtype)) is None
    )


@real_gpu
@pytest.mark.parametrize("precision", ["bf16", "float32"])
def test_the_papers_step_takes_the_kernels_and_repeats_bit_for_bit(tmp_path, precision):
    def run():
        paper = {"train": {"precision": precision, "steps": 50, "eval_every": 25}}
        stack = make_stack(regression, stacks.MEMBERS, tmp_path, paper, device="cuda")
        stack.advance(0, 50)
        stack.finish()
        return stack.trials

    first, second = run(), run()
    assert (first[0].info["kernels"], first[0].info["cuda_graph"], first[0].warnings) == (
        "adamw, blocks",
        "yes",
        [],
    )
    assert list(map(curves, first)) == list(map(curves, second))
