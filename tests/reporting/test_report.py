import csv
import math
import os
import shutil
import signal
import socket

import numpy as np
import psutil
import pytest

import sweeper
from sweeper.analysis.results import Results
from sweeper.reporting.figures import charts
from tests.support import counter_space, stored_sweep

NASTY = "<script>document.title='run'</script><b>$x$"
SPACE = f"""
description: "{NASTY}"
plateau: {{metric: loss, below: 0.5}}
sweep:
  arm: {{arms: {{"{NASTY}": {{end: 10}}, "=1+1": {{end: 500}}, _third: {{end: 30}}}}}}
  lr: [1, 2]
  seed: {{range: 3}}
report:
  figures:
    loss: {{curves: loss, colour: arm, columns: lr, lines: {{half: 0.5}}}}
    plateau: {{show: plateau_steps, against: lr}}
    relation: {{show: loss, against: plateau_steps}}
    map: {{heat: plateau_steps, x: lr, y: arm}}
  claims:
    slower: {{says: "{NASTY}", of: plateau_steps, grows: lr}}
"""


def step_down(config):
    end = config["end"] * config["lr"] + config["seed"] ** 2
    return {"loss": [1.0 if step < end else 0.1 * (1 + config["seed"]) for step in range(101)]}


def drawn(panel, style):
    return [series for series in panel.series if series.style == style]


def test_what_is_drawn_is_the_median_and_range_over_seeds_with_censoring_shown(project):
    loss, plateau, relation, heat = charts(stored_sweep(project, SPACE, step_down))
    first, second = loss.panels[0]
    assert (first.title, second.title) == ("lr=1", "lr=2")
    line, band = drawn(second, "line")[0], drawn(second, "band")[0]
    assert (line.y[20], line.y[21], band.y[-1], band.top[-1]) == (1, 0.2, 0.1, pytest.approx(0.3))
    assert [list(end.x) for end in drawn(second, "end")] == [[21], [61]]  # none for the arm that never left
    marks = [(s.label, list(s.y), s.censored) for s in drawn(plateau.panels[0][0], "marks")]
    assert marks == [(NASTY, [11, 21], ""), ("=1+1", [100, 100], "y"), ("_third", [31, 61], "")]
    assert {series.censored for series in relation.panels[0][0].series} == {"", "x"}
    assert heat.panels[0][0].heat.texts == [["11", "21"], [">100", ">100"], ["31", "61"]]


TWO_PLATEAUS = """
import sweeper

def other_plateaus(config):
    return {"late_plateau": sweeper.Plateau(metric="loss", below=0.25)}

def train(config, trial):
    trial.report({"floor": config["rate"] / 100}, 0)
    for step in range(11):
        trial.report({"loss": 1 - config["rate"] * step / 10}, step)
"""


def test_a_second_plateau_is_a_value_and_a_marker_and_each_curve_has_its_own_level(project):
    project.write("two.py", TWO_PLATEAUS)
    space = """
    trainable: two.py
    plateau: {metric: loss, below: 0.5}
    sweep: {rate: [1, 0.6]}
    report: {figures: {loss: {curves: loss, level: floor}}}
    """
    plan = project.train(project.write("s.yaml", space)).plan
    frame = sweeper.results("s")
    assert (list(frame.plateau_steps), list(frame.late_plateau_steps)) == ([6, 9], [8, 10])
    assert list(frame.late_plateau_censored) == [False, True]
    (chart,) = charts(Results(plan.store, plan.sweep))
    panel = chart.panels[0][0]
    ends = [(series.label, series.marker, series.x[0]) for series in drawn(panel, "end")]
    assert ends == [("1", "circle", 6), ("1", "diamond", 8), ("0.6", "circle", 9)]
    assert "A diamond marks the median end of the late plateau." in chart.notes
    levels = [(series.colour, series.y[0]) for series in drawn(panel, "reference")[:-1]]
    assert drawn(panel, "reference")[-1].label == "floor"
    assert levels == [
        (line.colour, floor) for line, floor in zip(drawn(panel, "line"), (0.01, 0.006), strict=True)
    ]


def test_points_that_differ_on_an_unplaced_axis_are_never_averaged(project):
    (chart,) = charts(
        stored_sweep(project, SPACE, step_down, "report=null", "report.figures.f={curves: loss, colour: lr}")
    )
    assert [np.isnan(line.x).sum() + 1 for line in drawn(chart.panels[0][0], "line")] == [3, 3]
    assert "Lines of one colour differ in arm." in chart.notes


def test_a_long_curve_is_thinned_and_keeps_its_spike(project):
    results = stored_sweep(
        project, "", lambda config: {"loss": [9.0 if step == 7777 else 1 for step in range(10_000)]}
    )
    panel = charts(results)[0].panels[0][0]
    assert len(drawn(panel, "line")[0].x) <= 500 and drawn(panel, "band")[0].top.max() == 9


def test_a_sweep_with_no_report_section_gets_figures_even_while_it_runs(project):
    def some(config):
        return (
            {"loss": [1, math.nan]}
            if config["lr"] == 1e-4
            else config["seed"] and {"loss": [2, config["lr"]]}
        )

    stored_sweep(project, "sweep: {lr: [1e-4, 1e-3, 1e-2], width: [1, 2, 3], seed: [0, 1]}", some)
    page = sweeper.report("made")
    assert sorted(path.name for path in page.parent.glob("figures/*.png")) == [
        "1-loss.png", "2-loss-lr.png", "3-loss-width.png", "4-loss-map.png",
    ]  # fmt: skip
    assert "provisional" in page.read_text() and "6 diverged, 6 pending" in page.read_text()


def test_files_are_fit_for_a_paper_and_a_spreadsheet_and_stale_ones_go(project):
    stored_sweep(project, SPACE, step_down)
    folder = sweeper.report("made").parent
    pdf = (folder / "figures/loss.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf
    for name in ("trials", "figures/loss", "figures/plateau", "figures/map"):
        with (folder / f"{name}.csv").open() as file:
            assert {row["arm"] for row in csv.DictReader(file)} == {NASTY, "'=1+1", "_third"}
    (folder / "figures/mine.png").write_text("a user's own")
    stored_sweep(project, SPACE, step_down, "report.figures.loss=null")
    sweeper.report("made")
    assert not list(folder.glob("figures/loss.*")) and (folder / "figures/mine.png").exists()


def test_the_resolved_search_space_plans_the_same_trials(project):
    plan = project.plan("model_recycling", "train.lr=[1e-3, 1e-2]", scale="paper")
    assert project.plan(project.write("again.yaml", plan.sweep.resolved)).points == plan.points


@pytest.fixture
def page():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs chromium on PATH, or its path in CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=program, args=[only_loopback])
        yield browser.new_page(viewport={"width": 1400, "height": 1000})
        browser.close()


def test_the_page_works_in_a_browser_with_no_network_and_text_stays_text(project, page):
    stored_sweep(project, SPACE, step_down)
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    address = sweeper.report("made").resolve().as_uri()
    page.goto(address)
    figure = page.locator("#figure-loss")
    legend = figure.locator(".legend .traces")
    assert legend.locator("text").all_text_contents() == [NASTY, "=1+1", "_third", "half"]
    assert page.title() == "made" and NASTY in page.locator("#claims").inner_text()
    assert page.locator("#claims .verdict").all_inner_texts() == ["holds", "inconclusive", "holds"]

    traces = figure.locator(".scatterlayer .trace")
    before = traces.count()
    figure.locator(".point").first.hover(force=True)
    figure.locator(".hovertext").first.wait_for()
    legend.first.locator(".legendtoggle").click()
    traces.nth(before - 1).wait_for(state="detached")
    figure.get_by_label("log y").check()
    assert (
        figure.locator(".plot").evaluate("plot => [plot.layout.yaxis.type, plot.layout.yaxis2.type]")
        == ["log"] * 2
    )

    header = page.locator("#trials th").all_inner_texts()
    column = page.locator(f"#trials td:nth-child({header.index('plateau_steps') + 1})")
    page.locator("#trials th", has_text="plateau_steps").click()
    assert [text.strip() for text in column.all_inner_texts()[:4]] == ["10", "11", "14", "20"]
    page.locator("#trials th", has_text="plateau_steps").click()
    assert column.first.inner_text().strip() == ">100"
    assert not errors and [url for url in requests if not url.startswith("data:")] == [address]


def test_ui_opens_the_comparison_on_loopback_and_leaves_nothing_running(project, page):
    project.train(counter_space(project, "config: {parent: 3}\nsweep: {rate: [1, 2], fault: ['', raise]}"))
    report = sweeper.report("counting")
    assert "RuntimeError: as asked" in report.read_text()
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    process = project.start("ui", "counting", "--port", str(port), "--no-browser")
    try:
        address = process.stdout.readline().strip()
        family = psutil.Process(process.pid).children(recursive=True)
        listening = {c.laddr for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN}
        page.goto(address, timeout=120_000)
        page.get_by_text("Comparing 4 Runs").wait_for(timeout=60_000)
        page.get_by_text("rate=2 fault=raise").first.wait_for()
    finally:
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=60)
    assert listening == {("127.0.0.1", port)} and process.returncode == 0
    assert not [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]

    client = project.mlflow()
    runs = {run.info.run_name: run for run in client.search_runs(["1"])}
    first, (parent,) = runs["rate=1 fault="], [run for name, run in runs.items() if name.startswith("parent")]
    assert "report/index.html" in [file.path for file in client.list_artifacts(first.info.run_id, "report")]
    assert parent.info.run_id in first.data.tags["mlflow.note.content"]
    assert f"/runs/{first.info.run_id}" in report.read_text()


def test_diverged_seeds_rank_worst_and_short_seeds_are_not_extended(project):
    def make(config):
        if config["seed"] < config["lost"]:
            return {"loss": [9, math.nan]}
        return {"loss": [config["seed"]] * (2 + config["seed"])}

    figures = "{a: {show: loss, against: lost}, b: {curves: loss, where: {lost: 0}}, "
    figures += "c: {curves: loss, colour: seed}}"
    text = f"sweep: {{lost: [0, 2, 3], seed: {{range: 5}}}}\nreport: {{figures: {figures}}}"
    values, curves, seeds = charts(stored_sweep(project, text, make))
    assert [list(marks.y) for marks in drawn(values.panels[0][0], "marks")] == [[2, 4]]
    assert "5 diverged" in values.footnote
    assert list(drawn(curves.panels[0][0], "line")[0].y) == [2, 2, 2.5, 3, 3.5, 4]
    assert [(line.label, line.y[0]) for line in drawn(seeds.panels[0][0], "line")] == [
        (str(n), n) for n in range(5)
    ]
