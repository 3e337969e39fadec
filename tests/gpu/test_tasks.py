"""A user's task gives on a GPU what it gives on a CPU, or the same refusal."""

import pytest
import torch

from sweeper.planning.trainable import load
from tests.gpu.stacks import assert_same_curves
from tests.support import make_stack
from tests.trainables.transformer.test_task import SMALL, VARIED, sums

LOSS = "        return (predictions[..., 0] - targets).square()"
INIT = "        self.w = "
MEASURE = '        return {"own_loss"'
EDITS = {
    "a curriculum that measure raises": {
        INIT: f"        self.level = 1\n{INIT}",
        MEASURE: f"        self.level += 1\n{MEASURE}",
        LOSS: f"{LOSS} * self.level",
    },
    "an average in a number": {
        INIT: f"        self.average = 1\n{INIT}",
        LOSS: f"        self.average = 0.9 * self.average + predictions.mean().item()\n{LOSS} * self.average",
    },
    "a batch norm of its own": {
        INIT: f"        self.norm = torch.nn.BatchNorm1d(4, affine=False, dtype=torch.float64)\n{INIT}",
        LOSS: f"        self.norm(targets)\n{LOSS} * self.norm.running_var.clone()",
    },
}


def trained(project, edits, device):
    module = load(sums(project, edits).name, project.folder, "test").module
    stack = make_stack(module, VARIED, project.folder, SMALL, device=device)
    stack.advance(0, 12)
    stack.finish()
    return stack


@pytest.mark.parametrize("case", EDITS)
def test_a_task_that_keeps_state_trains_as_on_the_cpu(project, case, cuda):
    on_gpu = trained(project, EDITS[case], "cuda")
    assert_same_curves(on_gpu, trained(project, EDITS[case], "cpu"))
    assert not on_gpu.trials[0].warnings


def test_an_id_out_of_range_never_reaches_a_neighbours_embedding(project, simulated_gpu):
    """It ends in a device-side assert, which a real GPU would not survive for the other tests."""
    late = "(x[..., 0] > 0).long() + (0 if step is None else 2 * (step > 6) * (self.config.task.scale > 1))"
    edits = {"config.length, 1)": "config.length, 1, ids=True)", "return x, ": f"return {late}, "}
    with pytest.raises(torch.AcceleratorError, match="device-side assert"):
        trained(project, edits, "cuda")
