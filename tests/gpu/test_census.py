"""Counts on the simulated GPU, at the papers' full sizes."""

import pytest
import torch

pytest.importorskip("triton", reason="Triton is built for Linux only")
if torch.cuda.is_available():
    pytest.skip("the census needs Triton's interpreter", allow_module_level=True)

from tests.simulated_gpu.census import PLATEAU_RUN, STACKS, census
from trainables.transformer import blocks

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["recycling", "plateau 12x128", "plateau 3x16", "recycling, float32"])
def test_a_full_stack_fits_the_smallest_mig_instance(name):
    with census(*STACKS[name]) as counted:
        assert counted.members > 1
        assert 2e9 < counted.peak_memory() < 4e9


def test_a_narrow_model_with_a_wide_head_fits_too():
    with census(
        STACKS["word_selection"][0], {"model.width": 64, "model.layers": 2, "task.weights_loss": 1}
    ) as counted:
        assert counted.peak_memory() < 4e9


def test_the_float32_step_moves_under_half_of_what_plain_pytorch_does():
    with census(*STACKS["recycling, float32"]) as counted:
        with_kernels = counted.step().bytes
        counted.stack.model.blocks = blocks.blocks
        assert with_kernels < counted.step().bytes / 2


def test_evaluation_is_under_a_tenth_of_the_plateau_papers_run():
    with census(*PLATEAU_RUN) as counted:
        assert 0 < counted.evaluation_share() < 0.1
