"""The examples on the transformer, and the task in docs/tasks.md."""

import importlib
import runpy
import shutil

import pytest
import torch
from ruamel.yaml import YAML

import sweeper
from sweeper.planning.trainable import load
from tests.support import ROOT
from tests.test_docs import blocks
from trainables.transformer import Draws

EXAMPLES = ROOT / "search_spaces" / "examples"
FEW_STEPS = {"train.steps": 4, "train.batch": 4, "train.eval_every": 2, "train.test_sequences": 16}
SHORT = ["seed=0", *(f"{name}={value}" for name, value in FEW_STEPS.items())]
EARLY_DONORS = [
    "transfer.donor.train.steps=4",
    "transfer.donor_step=[0, 2, 4]",
    "report.claims.early.where={transfer.donor_step: 2}",
    "report.claims.late.lower={transfer.donor_step: 4}",
]


def check_report(plan):
    name = plan.sweep.name
    assert set(sweeper.results(name).status) == {"done"}
    with plan.store.lease(name):  # as during a run, which leaves MLflow to the driver
        page = sweeper.report(name)
    assert set(plan.sweep.report.figures) == {path.stem for path in page.parent.glob("figures/*.pdf")}
    assert "No trial has" not in page.read_text()
    assert " has no " not in (page.parent / "claims.csv").read_text()


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("task_diversity", []),
        ("learning_rate_by_width", []),
        ("donor_steps", EARLY_DONORS),
    ],
)
def test_it_runs_for_a_few_steps_and_draws_every_figure(project, name, overrides):
    check_report(project.train(name, *SHORT, *overrides).plan)


def test_heads_analyses_inductions_kept_weights_and_trains_nothing(project):
    for name in ("induction.py", "heads.py", "heads.yaml"):
        shutil.copy(EXAMPLES / name, project.folder)
    space = YAML().load(EXAMPLES / "induction.yaml")
    space["config"]["train"].update({name.removeprefix("train."): n for name, n in FEW_STEPS.items()})
    space["sweep"]["seed"] = [0]
    YAML().dump(space, project.folder / "induction.yaml")
    check_report(project.train("induction.yaml").plan)
    analysis = project.train("heads.yaml")
    check_report(analysis.plan)
    assert set(analysis.statuses) == set(sweeper.results("heads").trial)


def test_an_ideal_induction_head_scores_one_and_its_token_is_the_target(project):
    heads = load("heads.py", EXAMPLES, "test").module
    induction = importlib.import_module("induction")
    tokens, targets = induction.Induction(induction.Config(), Draws(0)).sample(Draws(1), 50, None)
    pattern, counted = torch.zeros(50, 1, 16, 16), torch.zeros(50, 16, dtype=torch.bool)
    for row, text in enumerate(tokens.tolist()):
        for place, token in enumerate(text):
            assert targets.repeated[row, place] == (token in text[:place])
            if text[:place].count(token) == 1:
                after = text.index(token) + 1
                assert targets.following[row, place] == text[after]
                pattern[row, 0, place, after], counted[row, place] = 1, True
    assert heads.attention(pattern, targets.period[:, None, None] - 1, counted) == 1
    assert heads.attention(pattern, targets.period[:, None, None], counted) == 0


def test_the_task_in_the_docs_learns_and_can_be_patched(project):
    page = ROOT / "docs" / "tasks.md"
    for code in blocks(page, "python"):
        project.write(code.partition("\n")[0].removeprefix("# "), code)
    project.train(project.write("s.yaml", blocks(page, "yaml")[0]), "ones=0.5", "transfer.depth=0")
    (row,) = sweeper.results("s").itertuples()
    assert row.accuracy > 0.9 and row.probe_score > 0.9
    model, tokens = sweeper.load(row.trial, trainable="majority.py"), Draws(0).integers(2, 8, 15)
    script = runpy.run_path("patching.py")
    torch.testing.assert_close(script["patched"](model, tokens, tokens), model(tokens))
    assert not torch.allclose(script["without_head"](model, tokens, 0), model(tokens))
