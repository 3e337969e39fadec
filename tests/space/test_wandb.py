"""W&B sweep files, by the rules of W&B's own library."""

import math

import numpy as np
import pytest
from scipy import stats

import sweeper
from sweeper import InputError
from sweeper.space.command import fill
from sweeper.space.load import load
from tests.support import ROOT

REAL = ROOT.parent / "shared" / "data" / "wandb"


def planned(project, parameters, method="random", more="", trials=300):
    file = project.write("w.yaml", f"program: train.py\nmethod: {method}\nparameters: {parameters}\n{more}")
    return sweeper.plan(file, set={"search.trials": trials})


def drawn(project, parameter):
    """A second, continuous axis keeps equal draws from being one point."""
    plan = planned(project, f"{{x: {parameter}, y: {{min: 0.0, max: 1.0}}}}")
    return [point["params"]["x"] for point in plan["points"]]


@pytest.mark.skipif(not REAL.exists(), reason="needs the real W&B files")
@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("timaeus-research-icl-1", 21),
        ("wandb-examples-1", 14580),
        ("wandb-examples-2", 10),
        ("wandb-examples-4", 10),
        ("dhruvdcoder-wandb-allennlp-1", 10),
    ],
)
def test_real_files_plan_without_their_scripts(project, name, points):
    plan = sweeper.plan(REAL / f"{name}.yaml")
    assert len(plan["points"]) == points and {point["trial"] for point in plan["points"]} == {None}


@pytest.mark.parametrize(
    ("parameter", "law"),
    [
        ("{min: 1e-1, max: 3}", stats.uniform(0.1, 2.9)),
        ("{distribution: log_uniform, min: -7, max: -2}", stats.loguniform(math.exp(-7), math.exp(-2))),
        ("{distribution: log_uniform_values, min: '1e-4', max: 1}", stats.loguniform(1e-4, 1)),
        ("{distribution: inv_log_uniform, min: 1, max: 3}", stats.loguniform(math.exp(-3), math.exp(-1))),
        ("{distribution: inv_log_uniform_values, min: 2, max: 9}", stats.loguniform(2, 9)),
        ("{distribution: normal, sigma: 4}", stats.norm(0, 4)),
        ("{distribution: log_normal, mu: 2}", stats.lognorm(1, scale=math.exp(2))),
        ("{distribution: beta, a: 3}", stats.beta(3, 1)),
    ],
)
def test_continuous_distributions(project, parameter, law):
    assert stats.kstest(drawn(project, parameter), law.cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("parameter", "chances"),
    [
        ("{min: 0, max: 1}", {0: 0.5, 1: 0.5}),
        ("{values: [a, b, c], probabilities: [0.8, 0, 0.2]}", {"a": 0.8, "c": 0.2}),
        ("{distribution: q_uniform, min: 1, max: 9, q: 4}", {0: 1 / 8, 4: 1 / 2, 8: 3 / 8}),
        ("{distribution: q_uniform, min: 0, max: 2}", {0.0: 0.25, 1.0: 0.5, 2.0: 0.25}),
        ("{distribution: q_log_uniform_values, min: 1, max: 4, q: 4}", {0: 0.5, 4: 0.5}),
        ("{distribution: q_beta, q: 0.5}", {0.0: 0.25, 0.5: 0.5, 1.0: 0.25}),
    ],
)
def test_discrete_distributions_and_their_types(project, parameter, chances):
    values = drawn(project, parameter)
    assert set(map(repr, values)) == set(map(repr, chances))
    assert (
        stats.chisquare(list(map(values.count, chances)), 300 * np.array(list(chances.values()))).pvalue
        > 0.001
    )


def test_a_grid_is_sorted_and_capped_and_has_each_value_once(project):
    parameters = (
        "{z: {values: [1, 1.0, '1', yes]}, b: {min: 1, max: 2},"
        " a: {distribution: q_uniform, min: 1, max: 7, q: 3}}"
    )
    file = project.write("w.yaml", f"program: t.py\nmethod: grid\nrun_cap: 8\nparameters: {parameters}")
    every = [{"a": a, "b": b, "z": z} for a in (1, 4) for b in (1, 2) for z in (1.0, "1", True)]
    assert repr([point["params"] for point in sweeper.plan(file)["points"]]) == repr(every[:8])


def test_groups_nest_and_dots_do_not(project):
    parameters = (
        "{opt: {value: sgd}, opt.lr: {values: [1]}, "
        "net: {parameters: {a.b: {value: [1]}, value: {value: null}}}}"
    )
    (trial,) = planned(project, parameters, "grid")["trials"]
    assert trial["config"] == {"opt": "sgd", "opt.lr": 1, "net": {"a.b": [1], "value": None}}
    assert sweeper.plan("w.yaml", set=["opt.lr=2"])["trials"][0]["config"]["opt.lr"] == 2
    again = project.write("again.yaml", project.plan("w.yaml").sweep.resolved)
    assert sweeper.plan(again)["trials"] == [trial]


@pytest.mark.parametrize(
    ("macro", "arguments"),
    [
        ("${args}", ["--a=1e-05", "--g={'n': None}", "--no=False", "--t=True"]),
        ("${args_no_hyphens}", ["a=1e-05", "g={'n': None}", "no=False", "t=True"]),
        ("${args_no_equals}", ["--a", "1e-05", "--g", "{'n': None}", "--no", "False", "--t", "True"]),
        ("${args_no_boolean_flags}", ["--a=1e-05", "--g={'n': None}", "--t"]),
        ("${args_json}", ['{"a": 1e-05, "g": {"n": null}, "no": false, "t": true}']),
        ("${args_json_file}", ["c.json"]),
        ("x${envvar:SET}${envvar:NOT_SET}", ["xvNOT_SET"]),
    ],
)
def test_command_macros(project, monkeypatch, macro, arguments):
    monkeypatch.setenv("SET", "v")
    parameters = (
        "{t: {value: true}, no: {value: false}, a: {value: 1e-5}, g: {parameters: {n: {value: null}}}}"
    )
    planned(
        project, parameters, "grid", f"command: ['${{env}}', '${{interpreter}}', '${{program}}', '{macro}']"
    )
    plan = project.plan("w.yaml")
    assert fill(plan.trainable.script.command, plan.graph[plan.points[0].trial].config, "c.json") == [
        "python",
        "train.py",
        *arguments,
    ]


@pytest.mark.parametrize(
    ("rule", "rungs"), [("min_iter: 3", [3, 9, 27]), ("max_iter: 27, s: 2, min_iter: 1", [3, 9])]
)
def test_hyperband_and_the_keys_that_are_ignored(project, rule, rungs):
    more = (
        "metric: {name: 'acc@1', goal: maximize, impute: best}\nentity: us\n"
        f"early_terminate: {{type: hyperband, {rule}}}"
    )
    planned(project, "{x: {values: [1]}}", "bayes", more)
    space = load("w.yaml")
    stop = space.sections.stop_rules
    assert (stop.metric, stop.goal, stop.halving.rungs[:3], stop.halving.counts) == (
        "acc_1",
        "max",
        rungs,
        "reports",
    )
    assert space.notes == ["These keys of the W&B file are ignored: metric.impute, entity."]


@pytest.mark.parametrize(
    ("parameter", "method", "message"),
    [
        ("{min: 0.0, max: 1}", "grid", "x is uniform, which a grid can't list"),
        ("{min: 1, max: 1}", "random", "should be under its max"),
        ("{mu: 0, sigma: 1}", "random", "x has no distribution"),
        ("{distribution: uniform, values: [1]}", "random", "takes min, max, and not values"),
        ("{distribution: unifrom, min: 0, max: 1}", "random", "Did you mean uniform"),
        ("3", "random", "should hold `value`"),
    ],
)
def test_mistakes_are_named_at_their_line(project, parameter, method, message):
    with pytest.raises(InputError, match=rf"w.yaml:3: .*{message}"):
        planned(project, f"{{x: {parameter}}}", method)
