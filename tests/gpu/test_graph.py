"""What `capture` makes of steps that a bare CUDA graph would get wrong."""

import itertools

import pytest
import torch

from sweeper import FastPathError
from sweeper.nn import deterministic
from sweeper.nn.graph import ReplayDiffersError, SynchronizesError, capture
from tests.gpu.stacks import trained
from trainables import regression

pytestmark = pytest.mark.usefixtures("cuda")


def test_capturing_changes_nothing_and_a_replay_is_one_step():
    listed, unlisted = torch.zeros(2, device="cuda"), torch.ones(4, device="cuda")

    def step():
        unlisted[1:].mul_(2)
        unlisted.add_(1)
        return listed.add_(1) * 10

    graph = capture(step, [listed])
    assert (listed.tolist(), unlisted.tolist()) == ([0, 0], [1, 1, 1, 1])
    assert [graph().tolist(), graph().tolist()] == [[10, 10], [20, 20]]
    assert unlisted.tolist() == [3, 7, 7, 7]


def test_a_graph_keeps_alive_what_it_reads():
    cache = {"table": torch.full((1000,), 2.0, device="cuda")}
    graph = capture(lambda: cache["table"].sum(), [])
    cache.clear()
    reusing = [torch.full((1000,), 7.0, device="cuda") for _ in range(8)]
    assert (graph().item(), len(reusing)) == (2000, 8)


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x * x.sum().item(),
        lambda x: x[x > -1],
        lambda x: x[[0, 1]],
        lambda x: x + torch.ones(2).to(x.device),
        lambda x: x + len(x.tolist()),
    ],
)
def test_a_wait_is_found_before_the_capture_and_leaves_the_gpu_as_it_was(wait):
    state = torch.zeros(2, device="cuda")
    with pytest.raises(SynchronizesError):
        capture(lambda: wait(state.add_(1)), [state])
    assert state.tolist() == [0, 0]
    assert capture(lambda: state.add_(1), [state])().tolist() == [1, 1]


def test_a_value_in_python_that_changes_is_found():
    state, calls = torch.zeros(2, device="cuda"), itertools.count()
    with pytest.raises(ReplayDiffersError):
        capture(lambda: state.add_(1 + next(calls) / 1000), [state])
    assert state.tolist() == [0, 0]


def test_a_stack_whose_replays_differ_goes_on_without_its_graph_and_says_so(tmp_path, monkeypatch):
    loss, calls = regression.Stack.loss, itertools.count(1)
    monkeypatch.setattr(regression.Stack, "loss", lambda *args: loss(*args) * 0 + next(calls))
    trial = trained("regression", tmp_path, "cuda").trials[0]
    first, *rest = trial.curves["train_loss"].values
    assert rest == [first + n for n in range(1, 6)]
    assert "its replays differ" in trial.warnings[0]


def test_a_wait_that_shows_only_in_the_capture_is_the_fast_paths_fault(simulated_gpu):
    state = torch.zeros(2, device="cuda")

    def step():
        torch.cuda.synchronize()
        return state.add_(1)

    with pytest.raises(FastPathError):
        capture(step, [state])


def test_the_deterministic_settings_are_put_back_and_allow_either_of_torchs_ways_to_set_tf32():
    cudnn = torch.backends.cudnn
    with deterministic("cuda"):
        assert torch.are_deterministic_algorithms_enabled() and not cudnn.allow_tf32
    assert cudnn.allow_tf32 and not torch.are_deterministic_algorithms_enabled()
    cudnn.conv.fp32_precision = "ieee"
    with deterministic("cuda"):
        assert cudnn.conv.fp32_precision != "tf32"
    cudnn.allow_tf32 = True
