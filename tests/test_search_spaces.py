"""Every shipped search space."""

import pytest
import torch

import sweeper
from tests.support import ROOT, Project
from tests.trainables.language.tiny import save_checkpoint, save_treebank
from trainables import hidden_factor, regression

NAMES = sorted(path.stem for path in (ROOT / "search_spaces").glob("*.yaml"))
FEW_STEPS = ["seed=0", "train={steps: 4, batch: 4, eval_every: 2, test_sequences: 16}"]
IMAGES = [*FEW_STEPS, "probe={every: 1, images: 32, sequences: 16}", "tokenizer={steps: 2, batch: 4}"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One store for all, so that the tokenizer trains once."""
    project = Project(tmp_path_factory.mktemp("shipped"))
    model, trees = save_checkpoint(project.folder / "lm", 0), save_treebank(project.folder / "trees")
    project.overrides = {
        "model_recycling": [*FEW_STEPS, "transfer.donor.train.steps=4"],
        "recycling_entropy": [*IMAGES, "transfer.donor.train.steps=4"],
        "word_selection": FEW_STEPS,
        "sst_icl": [*FEW_STEPS, f"task.trees={trees}", f"task.tokenizer={model}"],
        "pythia": ["seed=0", f"model.name=[{model}]", "task={words: 20, sequences: 8}"],
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.folder)
        yield project


@pytest.mark.parametrize("name", NAMES)
def test_it_runs_for_a_few_steps_and_draws_every_figure(shared, name):
    plan = shared.train(name, *shared.overrides.get(name, IMAGES)).plan
    assert set(sweeper.results(name).status) == {"done"}
    with plan.store.lease(name):  # as during a run, which leaves MLflow to the driver
        page = sweeper.report(name)
    missing = set(plan.sweep.report.figures) - {path.stem for path in page.parent.glob("figures/*.pdf")}
    assert not missing
    assert (
        "No trial has" not in page.read_text() and " has no " not in (page.parent / "claims.csv").read_text()
    )


@pytest.mark.parametrize("name", NAMES)
def test_it_plans_at_the_papers_scale(project, name):
    planned = sweeper.plan(name, scale="paper")
    assert planned["name"] == f"{name}@paper" and len(planned["points"]) >= 5


def test_the_recycling_papers_44_arms_and_the_original_are_43_trials(project):
    planned = sweeper.plan("model_recycling", scale="paper")
    assert (len(planned["points"]), len(planned["trials"])) == (48, 43)


def test_the_remedies_all_fit_one_stack_and_the_warm_ups_share_their_first_phase(project):
    plan = project.plan("remedies", "seed=0")
    assert len({plan.trials[point.trial].shape for point in plan.points}) == 1
    assert plan.savings.prefixes == 100 + 300


def test_table_1s_sizes_have_their_true_parameter_counts(project):
    plan = project.plan("model_size", "seed=0", "task.fixed_share=0", scale="paper")
    counts = [plan.graph[point.trial].facts["block_parameters"] for point in plan.points]
    assert counts == pytest.approx([9.9e3, 76e3, 300e3, 2.38e6], rel=0.01)


@pytest.mark.parametrize("name", ["model_recycling", "remedies"])
def test_a_stored_model_loads_as_a_plain_module_that_predicts_as_it_did(shared, name):
    plan = shared.train(name, *shared.overrides.get(name, IMAGES)).plan
    trial = plan.trials[plan.points[0].trial]
    needs = {need: shared.folder / id for need, id in trial.needs.items()}
    for folder in needs.values():
        plan.store.fetch_outputs(plan.store.result(folder.name), folder)
    module = regression if name == "model_recycling" else hidden_factor
    stack = module.Stack([trial.config], [sweeper.Trial(shared.folder, needs)])
    stack.advance(0, 4)
    tokens = torch.randn(1, 3, stack.layout.interface.length, stack.layout.interface.inputs)
    loaded = sweeper.load(trial.id)
    assert isinstance(loaded.blocks[0].qkv, torch.nn.Linear)
    torch.testing.assert_close(
        loaded(tokens[0]), stack.model.head(stack.model.hidden(tokens, slice(None)))[0]
    )
