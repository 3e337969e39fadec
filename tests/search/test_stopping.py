"""Early stopping, on trainables whose every number can be worked out by hand."""

from collections import Counter

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sweeper
from sweeper.search.halving import cutoff
from sweeper.store.settings import HalvingRule
from tests.support import counted_steps, counter_space

FALLING = """
def train(config, trial):
    for step in range(1, 101):
        with open("steps.log", "a") as log:
            print(trial.id, step, 0, file=log)
        trial.report({"loss": max(config["floor"], 100 - step)}, step)
"""


def trained(project):
    return Counter(trial for trial, *_ in counted_steps(project))


def ends(name):
    frame = sweeper.results(name, curves=True)
    return list(frame.groupby("trial", sort=False).step.max())


def test_each_member_stops_by_itself_and_is_not_complete_for_other_sweeps(project):
    space = counter_space(project, "config: {steps: 100}\nsweep: {rate: [0.1, 1, 3, 7]}")
    for _ in range(2):
        project.train(space, "stop={metric: loss, goal: max, target: 20}", "resources.slots=1")
        frame = sweeper.results("counting")
        assert list(frame.status) == ["done", "stopped", "stopped", "stopped"]
        assert ends("counting") == [100, 20, 7, 3]
        assert [trained(project)[id] for id in frame.trial] == [100, 20, 8, 4]  # it is judged every 2 steps
    project.train(space, "name=whole")
    assert ends("whole") == [100] * 4 and set(trained(project).values()) == {100}
    assert ends("counting") == [100, 20, 7, 3]


def test_finished_trials_are_read_only_as_far_as_the_rule_allows(project):
    space = counter_space(project, "config: {steps: 100}\nsweep: {rate: [0.1, 3]}")
    project.train(space)
    project.train(space, "stop={metric: loss, goal: max, target: 20}")
    assert ends("counting") == [100, 7] and len(counted_steps(project)) == 200


def test_a_need_is_never_stopped(project):
    project.train(counter_space(project, "sweep: {parent: [null, 1]}\nstop: {steps: 3}"))
    assert list(sweeper.results("counting").loss) == [10, 13]


@pytest.mark.parametrize(
    ("rule", "steps"),
    [
        ("stop: {metric: loss, target: 70}", [30, 100]),
        ("stop: {metric: loss, patience: 5}", [45, 15]),
        ("stop: {metric: loss, patience: 5, improvement: 10}", [6, 6]),
        ("stop: {steps: 12}", [12, 12]),
        ("stop: {after_plateau: 10}\nplateau: {metric: loss, below: 80, lasting: 3}", [31, 100]),
    ],
)
def test_a_function_ends_at_the_report_that_meets_the_rule(project, rule, steps):
    project.write("f.py", FALLING)
    project.train(project.write("f.yaml", f"trainable: f.py\nsweep: {{floor: [60, 90]}}\n{rule}"))
    assert ends("f") == steps == [trained(project)[id] for id in sweeper.results("f").trial]


def test_a_time_budget_stops_a_stack(project):
    project.train(counter_space(project, "config: {steps: 100000, pause: 0.001}\nstop: {seconds: 0.2}"))
    assert list(sweeper.results("counting").stopped) == ["Its time was spent."]


def test_a_compute_budget_gives_a_costlier_trial_fewer_steps(project):
    space = counter_space(project, "config: {steps: 100}\nsweep: {rate: [1, 2, 4]}\nstop: {flops: 100}")
    with (project.folder / "counter.py").open("a") as source:
        source.write("\ndef describe(config):\n    return {'flops': config.rate * config.steps}\n")
    project.train(space)
    assert ends("counting") == [100, 50, 25]


def test_halving_keeps_a_third_at_each_rung_and_spends_nothing_on_the_rest(project):
    space = counter_space(project, "config: {steps: 30}\nsweep: {rate: [5, 3, 8, 1, 9, 2, 7, 4, 6]}")
    for _ in range(2):
        project.train(space, "stop={metric: loss, halving: {first: 2}}", "resources.slots=1")
        assert ends("counting") == [2, 6, 2, 30, 2, 6, 2, 2, 2]
        assert len(counted_steps(project)) == 6 * 2 + 2 * 6 + 30


def test_the_survivors_of_several_stacks_go_on_as_one(project):
    space = counter_space(project, "config: {steps: 9}\nsweep: {rate: {range: [12, 0, -1]}}")
    plan = project.train(
        space, "stop={metric: loss, halving: {at: [3], factor: 4}}", "resources={slots: 1, stack: 4}"
    ).plan
    done = sweeper.results("counting").query("status == 'done'")
    assert list(done.rate) == [9, 6, 5, 3, 2, 1]
    assert plan.store.result(done.trial.iloc[0]).info["stack_size"] == "3"


@given(st.lists(st.floats(-5, 5), min_size=1, max_size=12), st.integers(2, 4))
def test_trials_that_arrive_one_by_one_fare_as_in_optunas_own_study(costs, factor):
    study = optuna.create_study(pruner=optuna.pruners.SuccessiveHalvingPruner(1, factor))
    for at, cost in enumerate(costs):
        (trial := study.ask()).report(cost, 1)
        assert trial.should_prune() == (
            cutoff(HalvingRule(first=1, factor=factor), [cost], costs[:at]) is not None
        )
        # W&B's rule: stopped if strictly worse than the value at index n // eta
        wandb = cost > sorted(costs[: at + 1])[(at + 1) // factor]
        assert wandb == (cutoff(HalvingRule(first=1, factor=factor, spare=1), [cost], costs[:at]) is not None)
