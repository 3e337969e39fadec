"""A user's module follows its own plain loop on a GPU, whether or not its step can be a graph."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.gpu.stacks import assert_same_curves, hand_over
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
        "no: its batches change in form",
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

    made = stack(file(loss=loss), [{"train.steps": 3}], tmp_path, "cuda")
    made.advance(0, 3)
    assert made.trials[0].info["cuda_graph"] == "yes"


class Stateful(nn.Linear):
    """It keeps in Python what its `change` makes of each output."""

    def __init__(self, change, **attributes):
        super().__init__(16, 3)
        vars(self).update(change=change, **attributes)

    def forward(self, x):
        y = super().forward(x.flatten(1))
        return self.change(self, y) if self.training else y


def counting(model, y):
    model.calls += 1
    return y if model.calls < 15 else 2 * y


def initialised_from_data(model, y):
    if not model.ready:
        model.bias.data.sub_(y.detach().mean(0))
        model.ready = True
    return y


def averaged_lazily(model, y):
    if model.mean is None:
        model.mean = torch.ones_like(y[0])
    return y - model.mean.lerp_(y.detach().mean(0), 0.1)


def carried(model, y):
    y, model.last = y + model.last, y.detach().mean()
    return y


def noisy(model, y):
    return y + torch.randn(3, generator=model.generator, dtype=y.dtype, device="cpu").to(y.device)


def annealing(model, data, step):
    model.temperature = 1 + step
    return {}


CHANGES = "no: the step changes values in Python"
ALONE = {
    "a counter": (lambda: Stateful(counting, calls=0), None, CHANGES),
    "a first step that initialises": (lambda: Stateful(initialised_from_data, ready=False), None, "yes"),
    "an average that is made late": (lambda: Stateful(averaged_lazily, mean=None), None, "yes"),
    "a carried tensor": (lambda: Stateful(carried, last=0), None, CHANGES),
    "a generator of its own": (lambda: Stateful(noisy, generator=torch.Generator()), None, CHANGES),
    "a rare draw": (
        lambda: Stateful(lambda _, y: y * (1 + (random.random() < 0.1))),
        None,
        "no: the step draws",
    ),
    "a value that evaluate sets": (lambda: Stateful(lambda m, y: y / m.temperature), annealing, "yes"),
    "a gradient of zeros": (lambda: Stateful(lambda _, y: y * y.sgn()), None, "yes"),
    "a conjugate": (lambda: Stateful(lambda _, y: (1j * torch.fft.fft(y).conj()).real), None, "yes"),
}


@pytest.mark.parametrize("case", ALONE)
def test_a_lone_module_with_state_in_python_trains_as_on_the_cpu(tmp_path, case):
    model, evaluate, graph = ALONE[case]
    module = file(model=model, evaluate=evaluate)
    on_gpu, on_cpu = (trained(module, [{}], tmp_path, device) for device in ("cuda", "cpu"))
    assert_same_curves(on_gpu, on_cpu)
    assert on_gpu.trials[0].info["cuda_graph"].startswith(graph) and not on_gpu.trials[0].warnings


def test_a_stack_whose_every_evaluation_changes_it_gives_up_its_graph(tmp_path):
    module = file(model=lambda: Stateful(lambda m, y: y / m.temperature, temperature=1), evaluate=annealing)
    settings = [{"train.eval_every": 3, "seed": seed} for seed in (0, 1)]
    on_gpu, on_cpu = (trained(module, settings, tmp_path, device) for device in ("cuda", "cpu"))
    assert_same_curves(on_gpu, on_cpu)
    assert (
        on_gpu.trials[0].info["cuda_graph"]
        == "no: evaluating changes values in Python, or making a batch does"
    )


@pytest.mark.parametrize("place", ["closure", "class"])
def test_a_value_that_batch_changes_late_reaches_the_very_next_step(tmp_path, place):
    def module():
        scale = 1

        class Curriculum:
            scale = 1

        def batch(config, data, step):
            nonlocal scale
            if place == "closure":
                scale = 1 + (step > 9)
            else:
                Curriculum.scale = 1 + (step > 9)
            return modules.batch(config, data)

        def loss(model, batch, config, step):
            return modules.loss(model, batch, config, step) * scale * Curriculum.scale

        return file(batch=batch, loss=loss)

    on_gpu, on_cpu = (trained(module(), [{}], tmp_path, device) for device in ("cuda", "cpu"))
    assert_same_curves(on_gpu, on_cpu)
    assert on_gpu.trials[0].info["cuda_graph"] == "yes"
