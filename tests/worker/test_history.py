"""Kept weights, and sweeps that start from them."""

import pytest

import sweeper
from sweeper import InputError
from tests.support import COUNTER, counted_steps, counter_space

EXPORTING = (
    COUNTER.replace(
        "    def finish(self):",
        """    def export(self, member, folder):
        (folder / 'total').write_text(str(self.totals[member]))

    def finish(self):""",
    )
    + "\ndef load(config, outputs):\n    return float((outputs / 'total').read_text())\n"
)
ANALYSIS = """
def train(config, trial):
    trial.report({"final": trial.load("model") / trial.configs["model"]["rate"]}, 0)
    for step in trial.history["model"]:
        trial.report({"total": trial.load("model", step)}, step)
"""


@pytest.fixture
def space(project):
    file = counter_space(project, "config: {steps: 80}\nsweep: {rate: [1, 2]}\nkeep: {every: 20, at: [1]}")
    project.write("counter.py", EXPORTING)
    project.write("analysis.py", ANALYSIS)
    return file


def totals(name, step):
    return [sweeper.load(id, step=step, trainable="counter.py") for id in sweeper.results(name).trial]


def test_steps_that_are_asked_for_later_are_replayed_from_the_nearest_checkpoint(project, space):
    first = project.train(space).plan.points
    assert [totals("counting", step) for step in (0, 1, 20, 80)] == [[0, 0], [1, 2], [20, 40], [80, 160]]
    with pytest.raises(InputError, match=r"no weights at step 7. Its kept steps: 0, 1, 20, 40, 60."):
        totals("counting", 7)
    for _ in range(2):
        plan = project.train(space, "keep.at=[7, 63, 65]").plan
        assert plan.points == first and len(counted_steps(project)) == 2 * (80 + 7 + 5)
    assert [totals("counting", step) for step in (7, 65)] == [[7, 14], [65, 130]]
    assert len(sweeper.results("counting", curves=True)) == 2 * 80


def test_a_longer_run_keeps_what_the_shorter_kept_and_its_last_step(project, space):
    project.train(space)
    project.train(space, "steps=100")
    assert [totals("counting", step) for step in (20, 80)] == [[20, 40], [80, 160]]
    assert len(counted_steps(project)) == 200


def test_an_analysis_inherits_the_axes_and_gets_every_kept_step_with_no_training(project, space):
    project.train(space)
    project.train(project.write("a.yaml", "trainable: analysis.py\nneeds: {model: {from: counting.yaml}}"))
    curves = sweeper.results("a", curves=True).query("metric == 'total'")
    assert curves[["rate", "step", "value"]].to_numpy().tolist() == [
        [r, s, r * s] for r in (1, 2) for s in (0, 1, 20, 40, 60, 80)
    ]
    assert len(counted_steps(project)) == 160


def test_the_step_can_be_an_axis_and_what_is_missing_is_trained_first(project, space):
    file = project.write(
        "a.yaml", "trainable: analysis.py\nneeds: {model: {from: counting.yaml, step: [3, 80]}}"
    )
    project.train(file, "rate=[2, 4]")
    frame = sweeper.results("a")
    assert frame[["rate", "model.step", "final"]].to_numpy().tolist() == [
        [2, 3, 3],
        [2, 80, 80],
        [4, 3, 3],
        [4, 80, 80],
    ]
    with pytest.raises(InputError, match=r"needs.model.step is 81, which is past the end"):
        project.plan(file, "needs.model.step=81")


def test_a_donor_from_another_file_is_paired_by_seed_and_taken_at_a_step(project, space):
    body = "needs: {parent: {from: counting.yaml, step: [5, 10], set: {seed: [0, 1], rate: [3]}}}\nconfig.parent: 1"
    plan = project.train(project.write("r.yaml", f"trainable: counter.py\n{body}")).plan
    assert sweeper.results("r")[["parent.rate", "loss"]].to_numpy().tolist() == [[3, 25], [3, 40]] * 2
    assert [plan.graph[point.trial].config["seed"] for point in plan.points] == [0, 0, 1, 1]
    with pytest.raises(InputError, match="is not a need that counter asks for"):
        project.plan("r.yaml", "parent=null")
    with pytest.raises(InputError, match="has no point that goes with"):
        project.plan(project.write("r2.yaml", f"trainable: counter.py\n{body}\nsweep: {{seed: [1, 2]}}"))
    assert all(
        plan.graph[plan.graph[p.trial].needs["parent"]].config["seed"] == p.params["seed"]
        for p in plan.points
    )


def test_files_that_need_each_other_are_refused(project, space):
    project.write("b.yaml", "trainable: analysis.py\nneeds: {model: {from: a.yaml}}")
    with pytest.raises(InputError, match="needs this search space in turn"):
        project.plan(project.write("a.yaml", "trainable: analysis.py\nneeds: {model: {from: b.yaml}}"))


def test_a_function_keeps_the_checkpoints_that_it_takes(project):
    project.write(
        "f.py",
        """
        def train(config, trial):
            start, total = trial.restore() or (0, 0)
            for step in range(start + 1, 21):
                print(trial.id, step, 0, file=open("steps.log", "a"))
                trial.report({"total": (total := total + step)}, step)
                if step % 2 == 0:
                    trial.checkpoint(total, step)
        """,
    )
    space = project.write("f.yaml", "trainable: f.py\nkeep: {every: 10}")
    project.train(space)
    assert "no checkpoint at step 13" in project.train(space, "keep.at=[13, 14]").warnings[0]
    project.train(space, "keep.at=[13, 14]")
    (trial,) = sweeper.results("f").trial
    assert [sweeper.load(trial, step=step, trainable="f.py") for step in (10, 14, 20)] == [55, 105, 210]
    assert len(counted_steps(project)) == 20 + 4
