import math
import re

import pytest

import sweeper
from sweeper import InputError
from sweeper.analysis.claims import judge
from tests.support import counter_space, stored_sweep

ARMS = """
plateau: {metric: loss, below: 0.5}
sweep:
  arm: {arms: {base: {end: 50}, quick: {end: [10, 20]}, never: {end: 500}, broken: {end: -1}}}
  seed: {range: 5}
"""


def step_down(config):
    """The plateau ends at `end` plus the seed, in a run of 100 steps."""
    if config["end"] < 0:
        return {"loss": [1, math.nan]}
    return {"loss": [float(step < config["end"] + config["seed"]) for step in range(101)]}


def verdicts(project, claim, *overrides, make=step_down):
    return judge(
        stored_sweep(
            project, f"{ARMS}report:\n  claims:\n    c: {{of: plateau_steps, {claim}}}", make, *overrides
        )
    )


@pytest.mark.parametrize(
    ("claim", "expected"),
    [
        (
            "lower: {arm: quick}, than: {arm: base}",
            [("end=10", "holds", "-40 [-42, -38]"), ("end=20", "holds", "-30 [-32, -28]")],
        ),
        ("higher: {end: 10}, than: {arm: base}", [("arm=quick", "fails", "-40 [-42, -38]")]),
        ("lower: {end: 20}, than: {arm: base}, by: 30", [("arm=quick", "inconclusive", "-30 [-32, -28]")]),
        ("lower: {end: 10}, than: {arm: base}, times: 2", [("arm=quick", "holds", "0.231× [0.2, 0.26]")]),
        ("higher: {arm: never}, than: {arm: base}", [("", "holds", "≥ +48 [+46, +∞]")]),
        ("alike: {arm: never}, to: {arm: base}, within: 60", [("", "inconclusive", "≥ +48 [+46, +∞]")]),
        ("alike: {end: 10}, to: {end: 20}, within: 15", [("arm=quick", "holds", "-10 [-12, -8]")]),
        ("alike: {end: 10}, to: {end: 20}, within: 5", [("arm=quick", "fails", "-10 [-12, -8]")]),
        ("grows: end", [("arm=quick", "holds", "+10 [+8, +12]")]),
        ("falls: end", [("arm=quick", "fails", "+10 [+8, +12]")]),
        ("where: {arm: base}, above: 49", [("", "holds", "52 [50, 54]")]),
        ("where: {arm: never}, below: 200", [("", "inconclusive", "≥ 100 [100, ∞]")]),
        ("higher: {arm: broken}, than: {arm: never}", [("", "holds", "+∞ [+∞, +∞]")]),
    ],
)
def test_verdicts_and_effects_worked_out_by_hand(project, claim, expected):
    """Of the 25 differences between five seeds and five, the interval runs from the 5th to the 21st."""
    assert [(v.case, v.verdict, v.figures) for v in verdicts(project, claim)] == expected


def test_a_plateau_that_ends_too_late_to_be_confirmed_is_not_taken_to_outlast_the_run(project):
    late = lambda config: step_down({"end": 90, "seed": config["seed"]})
    (verdict,) = verdicts(project, "where: {arm: base}, above: 95", "plateau.lasting=20", make=late)
    assert (verdict.verdict, verdict.figures) == ("inconclusive", "≥ 92 [90, ∞]")


def test_one_seed_shows_no_trend(project):
    ends = "arm={arms: {quick: {end: [10, 20, 30, 40, 50]}}}"
    (verdict,) = verdicts(project, "grows: end", ends, "seed=[0]")
    assert verdict.verdict == "inconclusive" and "Too few seeds: 1, and this needs 2." in verdict.note


def test_censored_and_diverged_seeds_are_counted(project):
    (verdict,) = verdicts(project, "higher: {arm: broken}, than: {arm: never}")
    assert verdict.note == "5 of 10 censored. 5 of 10 diverged."


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["seed=[0, 1]"], "Too few seeds: 2, and this needs 3."),
        (["arm=base"], "lacks the points"),
        (["report.claims.c.of=los"], "Did you mean loss?"),
    ],
)
def test_an_undecidable_claim_says_why(project, overrides, reason):
    (verdict,) = verdicts(project, "higher: {arm: never}, than: {arm: base}", *overrides)
    assert verdict.verdict == "inconclusive" and reason in verdict.note


def test_a_claim_waits_for_every_trial(project):
    (verdict,) = verdicts(
        project, "grows: end", make=lambda config: config["seed"] != 4 and step_down(config)
    )
    assert (verdict.verdict, verdict.note) == ("inconclusive", "Not every trial has ended: 2 pending.")


def test_a_donor_that_never_left_its_plateau_decides_nothing(project):
    body = """
    plateau: {metric: loss, above: 15}
    sweep: {parent: [1, 2], rate: [1, 2], seed: {range: 3}}
    report: {claims: {c: {of: loss, grows: rate}}}
    """
    project.train(counter_space(project, body))
    first, second = judge(sweeper.api.read_results("counting"))
    assert (first.verdict, second.verdict) == ("inconclusive", "holds")
    assert "never left its own plateau" in first.note


def test_values_serve_in_results_and_changing_them_retrains_nothing(project):
    project.write("mine.py", "def area(curves, config):\n    return curves['score'][1].sum() * config['lr']")
    text = """
    sweep: {lr: [1, 2], seed: [0]}
    report:
      values:
        rise: {crossing: {metric: score, above: 2.5, lasting: 2}}
        peak: {max: score}
        dip: {min: score}
        late: {mean: score, last: 2}
        start: {at: score, step: 1}
        gain: {difference: [score, start]}
        top: {best: peak, along: lr, goal: max}
        area: {function: "mine.py:area"}
    """
    results = stored_sweep(
        project, text, lambda config: {"score": [config["lr"] * x for x in (0, 3, 1, 2, 1.5)]}
    )
    frame = sweeper.run("made.yaml")
    assert list(frame.trial) == [point.trial for point in results.sweep.points]
    assert frame.drop(columns=["trial", "status", "seed", "warnings", "error"]).to_dict("list") == {
        "lr": [1, 2], "score": [1.5, 3], "rise": [4, 3], "rise_censored": [True, False], "peak": [3, 6],
        "dip": [0, 0], "late": [1.75, 3.5], "start": [3, 6], "gain": [-1.5, -3], "top": [6, 6],
        "area": [7.5, 30],
    }  # fmt: skip
    (project.folder / "mine.py").unlink()
    assert sweeper.results("made").equals(frame)


@pytest.mark.parametrize(
    ("report", "message"),
    [
        (
            "claims: {c: {of: loss, grows: edn}}",
            "c.grows names edn, and that is no axis or field. Did you mean end?",
        ),
        (
            "claims: {c: {of: loss, lower: {arm: quik}, than: {arm: base}}}",
            "no arm of arm. Did you mean quick?",
        ),
        ("claims: {c: {of: loss, lower: {arm: quick}}}", "report.claims.c needs `than` beside `lower`"),
        ("claims: {c: {of: loss}}", "needs exactly one of grows, falls"),
        (
            "figures: {f: {curves: loss, color: end}}",
            "report.figures.f.color. Did you mean report.figures.f.colour?",
        ),
        ("figures: {a/b: {curves: loss}}", "is not a name of letters"),
        ("values: {a: {difference: [a, loss]}}", "uses a, which must be defined above it"),
        ("values: {a: {function: 'any.py:nothing'}}", "can't be loaded. AttributeError"),
    ],
)
def test_a_mistake_in_the_report_is_found_before_training(project, report, message):
    with pytest.raises(InputError, match=re.escape(message)):
        stored_sweep(project, f"{ARMS}report: {{{report}}}", step_down)


def test_where_keeps_only_its_points_and_null_is_a_value(project):
    assert [v.figures for v in verdicts(project, "where: {end: 10}, below: 30")] == ["12 [10, 14]"]
    claims = (
        "{a: {of: loss, above: 0, where: {clip: null}}, b: {of: loss, grows: clip, where: {clip: [9, 1, 5]}}}"
    )
    text = f"sweep: {{clip: [null, 9, 1, 5], seed: {{range: 5}}}}\nreport: {{claims: {claims}}}"
    results = stored_sweep(project, text, lambda config: {"loss": [config["clip"] or 100]})
    assert [(v.verdict, v.effect.least) for v in judge(results)] == [("holds", 100), ("holds", 4)]
