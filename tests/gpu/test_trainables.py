"""Every built-in trainable gives on a GPU what it gives on a CPU."""

import pytest
import torch

import sweeper
from sweeper.planning.slots import Slots
from tests.gpu import stacks
from tests.gpu.stacks import TRAINABLES, assert_same_curves, hand_over, trained
from tests.support import Project, make_stack, values
from tests.trainables.language import tiny
from trainables import construction, pythia, tokenizer

pytestmark = pytest.mark.usefixtures("cuda")


@pytest.mark.parametrize("name", TRAINABLES)
def test_a_graphed_and_resumed_stack_follows_the_cpu(name, tmp_path):
    first, second = (stacks.stack(name, tmp_path, "cuda") for _ in range(2))
    first.advance(0, 3)
    hand_over(first, second)
    second.advance(3, 6)
    second.finish()
    assert_same_curves(second, trained(name, tmp_path, "cpu"))
    assert [(trial.info["cuda_graph"], trial.warnings) for trial in second.trials] == [("yes", [])] * 2


@pytest.mark.parametrize("name", ["word_selection", "a user's task"])
def test_a_model_with_an_embedding_repeats_bit_for_bit(name, tmp_path):
    """torch takes atomics for the gradient of a small table with over 3,072 indices."""
    first, second = (trained(name, tmp_path, "cuda", {"train.batch": 128}) for _ in range(2))
    assert torch.equal(first.model.flat, second.model.flat)


def test_a_step_never_waits_for_the_gpu(tmp_path):
    stack = stacks.stack("hidden_factor", tmp_path, "cuda")
    stack.stepper()
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = stack.stepper()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses.isfinite().all()


@pytest.mark.parametrize("network", ["mlp", "conv"])
def test_the_tokenizer_follows_the_cpu(network, tmp_path, monkeypatch):
    """Scenes are traced on the CPU on either device, so flat ones stand in, and 8 images for 480,000."""
    flat = lambda scenes, side: (torch.zeros(len(scenes), side**2).long(), torch.ones(len(scenes), side**2))
    monkeypatch.setattr("trainables.tokenizer.renderer._trace", flat)
    monkeypatch.setattr(
        tokenizer.images.RenderedImages, "chunks", lambda self: [self._render(60_000 * torch.arange(8))]
    )

    def tokens(device):
        config = {"images": "rendered", "network": network, "batch": 2}
        first, second = (make_stack(tokenizer, [config], tmp_path, device=device) for _ in range(2))
        first.advance(48, 50)
        hand_over(first, second)
        second.advance(50, 51)
        second.finish()
        return values(second.trial), tokenizer.load_tokens(second.trial.outputs)[:8]

    torch.testing.assert_close(tokens("cuda"), tokens("cpu"), rtol=1e-3, atol=1e-3)


def test_the_construction_scores_a_model_from_the_gpu(tmp_path):
    settings = {"task.mappings": "all"}

    def scores(device):
        model = trained("hidden_factor", tmp_path, device, settings)
        trial = sweeper.Trial(tmp_path, {"trained": model.trials[0].outputs}, device)
        construction.train(construction.Config.model_validate(model.config.model_dump()), trial)
        return values(trial)

    assert scores("cuda") == pytest.approx(scores("cpu"))


def test_pythia_scores_as_on_the_cpu(tmp_path):
    model = str(tiny.save_checkpoint(tmp_path / "lm", 0))
    config = pythia.Config.model_validate({"model": model, "task": {"words": 20, "sequences": 20}})
    on_gpu, on_cpu = (sweeper.Trial(tmp_path, device=device) for device in ("cuda", "cpu"))
    pythia.train(config, on_gpu)
    pythia.train(config, on_cpu)
    assert values(on_gpu) == pytest.approx(values(on_cpu), rel=1e-4)


SHORT = ["train={steps: 6, eval_every: 2, log_every: 1, batch: 4, precision: float64}"]
STOPPED = """
trainable: trainables.regression
config:
  task: {dim: 2, pairs: 4, pool: 8}
  model: {layers: 1, heads: 2, width: 8}
  train.test_sequences: 4
sweep: {task.noise: [0, 0.1, 0.2, 30]}
keep: {every: 3}
stop: {metric: train_loss, goal: max, target: 50}
"""
SPACES = {
    "model_recycling": ["transfer.donor.train.steps=6", "train.test_sequences=4", "seed=0", "model.width=8"],
    "grokking": ["seed={range: 2}"],
    "stopped.yaml": [],
}


@pytest.mark.parametrize("space", SPACES)
def test_a_sweep_with_donors_or_a_module_or_regrouping_stores_the_cpus_curves(space, tmp_path, monkeypatch):
    def sweep(device):
        (folder := tmp_path / device).mkdir()
        monkeypatch.chdir(folder)
        monkeypatch.setattr(Slots, "device", device)
        project = Project(folder)
        project.write("stopped.yaml", STOPPED)
        plan = project.train(space, *SHORT, *SPACES[space], "resources.stack=3").plan
        infos = [result.info for id in plan.trials if (result := plan.store.result(id))]
        return sweeper.results(plan.sweep.name, curves=True), {info.get("cuda_graph") for info in infos}

    (on_gpu, graphs), (on_cpu, _) = sweep("cuda"), sweep("cpu")
    assert graphs == {"yes"}
    assert set(on_gpu.status) == ({"done", "stopped"} if space == "stopped.yaml" else {"done"})
    assert list(on_gpu.trial) == list(on_cpu.trial)
    assert list(on_gpu.value) == pytest.approx(list(on_cpu.value), rel=1e-6, abs=1e-8)
