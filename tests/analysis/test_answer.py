import csv
import io
import json

import pytest

from sweeper import api
from sweeper.terminal import answer
from tests.support import counter_space


def test_the_table_takes_seeds_together_and_shows_what_is_censored_or_diverged(project):
    body = """
    plateau: {metric: loss, above: 15}
    sweep: {arm: {arms: {slow: {rate: 1}, fast: {rate: 4}, broken: {fault: diverge}}}, seed: {range: 2}}
    """
    project.train(counter_space(project, body))
    slow, fast, broken = (
        line.split() for line in answer.summary(api.read_results("counting")).splitlines()[2:5]
    )
    assert slow == ["slow", ">10", ">10", ">10", "10", "2", "done"]
    assert fast == ["fast", "4", "4", "4", "40", "2", "done"]
    assert broken == ["broken", "diverged", "2", "diverged"]


def test_a_need_that_never_left_its_plateau_is_flagged_in_every_format(project, capsys):
    project.train(counter_space(project, "plateau: {metric: loss, above: 15}\nsweep: {parent: [1, 2]}"))
    results = api.read_results("counting")
    assert [bool(row["warnings"]) for row in results.rows()] == [True, False]
    assert "never left its own plateau" in answer.summary(results)
    for format in ("table", "csv", "json"):
        answer.write(results, format, curves=False)
        assert capsys.readouterr().out.count("never left its own plateau") == 1


def test_a_plateau_of_an_unreported_metric_says_so(project):
    project.train(counter_space(project, "plateau: {metric: los, above: 1}"))
    assert "Did you mean loss?" in answer.summary(api.read_results("counting"))


def test_json_is_strict_and_csv_holds_no_formula(project, capsys):
    project.train(counter_space(project, "sweep: {arm: {arms: {'=1+1': {fault: diverge}}}, rate: [-1]}"))
    answer.write(api.read_results("counting"), "json", curves=True)
    (row,) = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert row["curves"]["loss"][-2:] == [[4, -4], [5, None]]
    answer.write(api.read_results("counting"), "csv", curves=False)
    (line,) = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert (line["arm"], line["rate"]) == ("'=1+1", "-1")
