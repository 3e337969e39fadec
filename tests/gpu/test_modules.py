"""A user's module follows its own plain loop on a GPU, whether or not its step can be a graph."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.gpu.stacks import hand_over
from tests.nn import modules
from tests.nn.modules import STEPS, file, stack, trained
from tests.nn.test_module import VARIED, Averaging, Recurrent, follows_its_plain_loop
from tests.support import curves

pytestmark = pytest.mark.usefixtures("cuda")


class Flattening(Recurrent):
    def forward(self, x):
        self.lstm.flatten_parameters()
        return super().forward(x)


class Gated(Recurrent):
    def __init__(self, config):
        super().__init__(config)
        self.lstm = nn.GRU(4, 3, batch_first=True)


class Cached(nn.Linear):
    """It keeps a table for the last size of input, as rotary tables and causal masks are often kept."""

    def __init__(self, config):
        super().__init__(16, 3)
        self.table = None

    def forward(self, x):
        if self.table is None or len(self.table) != len(x):
            self.table = torch.linspace(1, 2, len(x), device=x.device, dtype=x.dtype)[:, None]
        return super().forward(x.flatten(1)) * self.table


class Lookup(nn.Embedding):
    def __init__(self, config):
        super().__init__(2, 3)

    def forward(self, x):
        return super().forward((x.flatten(1) > 0).long().repeat(1, 40)).mean(1)


def halving_its_batch(model, batch, config, step):
    return F.cross_entropy(model(batch["x"].div_(2)), batch["y"].add_(1) - 1)


def by_step(model, batch, config, step):
    return modules.loss(model, batch, config, step) * (0.5 if step < 5 else 1)


def with_a_new_constant(model, batch, config, step):
    weights = torch.tensor([1.0, 2.0, 3.0], dtype=batch["x"].dtype, device=batch["x"].device)
    return F.cross_entropy(model(batch["x"]) * weights, batch["y"])


def of_varying_size(config, data):
    size = 5 + int(torch.randint(2, ()))
    return {name: part[:size] for name, part in modules.batch(config, data).items()}


ONE_SEED = [{}, {"train.lr": 0.03}]  # whose batches are of one size at each step
WAITS = "no: the step waits for the GPU"
CASES = {
    "mlp": ({}, "together", "yes"),
    "batch norm": ({"model": modules.cnn}, "together", "yes"),
    "transformer": ({"model": modules.Transformer}, "together", "yes"),
    "a replaced buffer": ({"model": Averaging}, "together", "yes"),
    "a cache that evaluate replaces": ({"model": Cached}, "together", "yes"),
    "a loss that edits its batch": ({"loss": halving_its_batch}, "together", "yes"),
    "a loss that branches on the step": ({"loss": by_step}, "together", WAITS),
    "a tensor from a list": ({"loss": with_a_new_constant}, "together", WAITS),
    "batches of varying size": (
        {"batch": of_varying_size},
        "together",
        "no: the form of its batches changed",
    ),
    "lstm": ({"model": Recurrent}, "apart", "no: model.lstm is an RNN"),
    "lstm that flattens itself": ({"model": Flattening}, "apart", "no: "),
    "gru": ({"model": Gated}, "apart", "no: "),
}


@pytest.mark.parametrize("case", CASES)
def test_a_module_follows_its_plain_loop(tmp_path, case):
    changes, stacked, graph = CASES[case]
    module = file(**changes)
    made = trained(module, ONE_SEED if case == "batches of varying size" else VARIED, tmp_path, "cuda")
    assert made.trials[0].info["stacked"] == stacked
    assert made.trials[0].info["cuda_graph"].startswith(graph)
    assert bool(made.trials[0].warnings) == (stacked == "apart")
    follows_its_plain_loop(module, made)


@pytest.mark.parametrize("model", [modules.cnn, modules.dropping, Recurrent, Lookup])
def test_resuming_changes_no_bit(tmp_path, model):
    straight = trained(module := file(model=model), VARIED, tmp_path, "cuda")
    first, second = (stack(module, VARIED, tmp_path, "cuda") for _ in range(2))
    first.advance(0, STEPS - 1)
    hand_over(first, second)
    second.advance(STEPS - 1, STEPS)
    second.finish()
    assert list(map(curves, second.trials)) == list(map(curves, straight.trials))


def test_the_check_of_a_graph_takes_no_step_past_the_last(tmp_path):
    def loss(model, batch, config, step):
        table = torch.ones(config.train.steps, device=step.device)
        return modules.loss(model, batch, config, step) * table.index_select(0, step[None])[0]

    made = stack(file(loss=loss), [{"train.steps": 2}], tmp_path, "cuda")
    made.advance(0, 2)
    assert made.trials[0].info["cuda_graph"] == "yes"
