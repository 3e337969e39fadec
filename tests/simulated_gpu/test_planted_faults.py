"""The simulated GPU catches faults that a CPU does not mind. Each is planted in a step that is captured bare."""

import itertools

import pytest
import torch

from sweeper.nn import loop
from tests.gpu.stacks import assert_same_curves, trained
from tests.simulated_gpu.graphs import FreedMemoryError
from trainables import regression

pytestmark = pytest.mark.usefixtures("simulated_gpu")
LOSS, MEASURE = regression.Stack.loss, regression.Stack.measure


class BareGraph:
    """A capture by torch's own recipe, with none of the checks that would find these faults first."""

    def __init__(self, stack):
        before = [tensor.clone() for tensor in self.undone(stack)]
        stack.train_step()
        torch._foreach_copy_(self.undone(stack), before)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._losses = stack.train_step()

    def __call__(self):
        self._graph.replay()
        return self._losses.clone()

    def undone(self, stack):
        return stack.graph_state()


class WarmedUpForGood(BareGraph):
    def undone(self, stack):
        return [stack._step]


def in_the_loss(change):
    return regression.Stack, "loss", lambda stack, step, hidden: change(LOSS(stack, step, hidden), stack)


def counting(losses, stack):
    return losses * next(vars(stack).setdefault("calls", itertools.count(1)))


def replacing_a_tensor(stack, step, last):
    stack._noise = stack._noise.clone()
    return MEASURE(stack, step, last)


def guesses_left_on_the_gpu(stack, test, read):
    return stack.model.head(stack.model.hidden(test.tokens, read))[..., 0]


MIXED = RuntimeError, "on the same device"
WAITED = torch.AcceleratorError, "not permitted when stream is capturing"
WRONG = AssertionError, "loss"
FAULTS = {
    "a tensor on the host": (in_the_loss(lambda x, _: x + torch.zeros(2)), MIXED),
    "item": (in_the_loss(lambda x, _: x + 0 * x[0].item()), WAITED),
    "a tensor from a list": (in_the_loss(lambda x, _: x + torch.tensor([0.0, 0], device=x.device)), WAITED),
    "a mask as an index": (in_the_loss(lambda x, _: x[x > -1]), WAITED),
    "a list as an index": (in_the_loss(lambda x, _: x[[0, 1]]), WAITED),
    "a copy to the device": (in_the_loss(lambda x, _: x + torch.zeros(2).to(x.device)), WAITED),
    "a counter in Python": (in_the_loss(counting), WRONG),
    "a replaced tensor": ((regression.Stack, "measure", replacing_a_tensor), (FreedMemoryError, "freed")),
    "a warm-up that is not undone": ((loop, "GraphedStep", WarmedUpForGood), WRONG),
    "a result left on the GPU": ((regression.Stack, "_predictions", guesses_left_on_the_gpu), MIXED),
}


@pytest.fixture(autouse=True)
def _captured_bare(monkeypatch):
    monkeypatch.setattr(loop, "GraphedStep", BareGraph)


def test_with_no_fault_the_bare_graph_follows_the_cpu(tmp_path, simulated_gpu):
    assert_same_curves(trained("regression", tmp_path, "cuda"), trained("regression", tmp_path, "cpu"))
    assert simulated_gpu.replays == 6


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, tmp_path, monkeypatch):
    plant, (error, words) = FAULTS[fault]
    monkeypatch.setattr(*plant)
    on_cpu = trained("regression", tmp_path, "cpu")
    with pytest.raises(error, match=words):
        assert_same_curves(trained("regression", tmp_path, "cuda"), on_cpu)


def test_an_embeddings_gradient_repeats_only_when_torch_is_told_to_be_deterministic(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "set_deterministic_debug_mode", lambda mode: None)
    first, second = (trained("word_selection", tmp_path, "cuda") for _ in range(2))
    assert not torch.equal(first.model.flat, second.model.flat)


def test_an_rnn_moves_its_weights():
    rnn = torch.nn.LSTM(2, 2).to("cuda")
    before = rnn.weight_ih_l0.data
    rnn.flatten_parameters()
    assert rnn.weight_ih_l0.data_ptr() != before.data_ptr()


def test_an_assert_on_the_device_shows_at_the_next_call_and_at_every_later_one():
    x = torch.zeros((), device="cuda")
    torch._assert_async(x)
    for call in (torch.cuda.synchronize, torch.cuda.empty_cache, x.clone):
        with pytest.raises(torch.AcceleratorError, match="device-side assert"):
            call()
