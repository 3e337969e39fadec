"""The report's one HTML page."""

from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from sweeper.analysis import scores
from sweeper.analysis.claims import Verdict
from sweeper.analysis.outcome import Outcome, censored_flag
from sweeper.analysis.results import Results
from sweeper.analysis.samples import grouped, text
from sweeper.analysis.wording import cell, count, duration, precise
from sweeper.reporting import interactive
from sweeper.reporting.chart import Chart
from sweeper.store.records import Links, Result

MAX_ROWS = 5000
MAX_NOTES = 20
MAX_VERDICTS = 500
MAX_BEST = 20


def render(
    results: Results, charts: Sequence[Chart], verdicts: Sequence[Verdict], links: Links | None
) -> str:
    outcomes = [results.outcome(trial) for trial in results.sweep.trials]
    statuses = Counter(outcome.status for outcome in outcomes)
    counts = ", ".join(f"{number:,} {status}" for status, number in statuses.items())
    header, rows = _table(results)
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    template = environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
    return template.render(
        sweep=results.sweep,
        statuses=f"{count(len(outcomes), 'trial')}: {counts}",
        unfinished=statuses["pending"] + statuses["running"],
        warnings=list({warning: None for s in results.samples for warning in s.warnings})[:MAX_NOTES],
        verdicts=verdicts[:MAX_VERDICTS],
        charts=charts,
        best=_best_table(results),
        plots={chart.name: interactive.plot(chart) for chart in charts if chart.numbers},
        failures=_failures(outcomes),
        header=header,
        rows=[(links and links.run(row[0]), row) for row in rows],
        comparison=links and links.comparison([point.trial for point in results.sweep.points]),
        provenance=_provenance(results),
        plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"),
    )


def _best_table(results: Results) -> tuple[list[str], list[list[str]]] | None:
    """The header and rows of the table of a search's best points."""
    table = scores.table(results, MAX_BEST)
    if not table:
        return None
    header, rows = table
    return header, [list(map(precise, row)) for row in rows]


def _failures(outcomes: Sequence[Outcome]) -> list[tuple[str, str, str]]:
    """Each distinct error, with the ids of some trials that had it and the first one's traceback."""
    failed = [(outcome.spec.id, outcome.failure) for outcome in outcomes if outcome.failure]
    failures = []
    for group in grouped(failed, lambda pair: pair[1].error)[: 10 * MAX_NOTES]:
        _, first = group[0]
        ids = " ".join(trial for trial, _ in group[:51])
        failures.append((first.error, ids, first.traceback))
    return failures


def _table(results: Results) -> tuple[list[str], list[list[str]]]:
    """The header and rows of the table of trials. A censored value shows as >N, with no column to say so."""
    rows = results.flat()[:MAX_ROWS]
    flags = {name: f"{name}_censored" for name in rows[0]}
    flags |= {name: censored_flag(name) for name in results.plateaus}
    header = [n for n in rows[0] if n not in flags.values() and any(row[n] is not None for row in rows)]
    first = ["trial", "status", *results.axes, *results.plateaus, *results.sweep.headline]
    header.sort(key=lambda name: first.index(name) if name in first else len(first))

    def shown(row: dict[str, Any], name: str) -> str:
        if name in results.axes and row[name] is not None:
            return text(row[name])
        prefix = ">" if row.get(flags[name]) else ""
        return prefix + cell(row[name])

    return header, [[shown(row, name) for name in header] for row in rows]


def _provenance(results: Results) -> dict[str, str]:
    """What the results came from, by heading: the code, the machines and the compute."""
    sweep = results.sweep
    finished = [
        commit for trial in sweep.trials if isinstance(commit := results.outcome(trial).commit, Result)
    ]
    codes = dict.fromkeys(f"{spec.trainable} ({spec.code[:20]})" for spec in sweep.trials.values())
    entries = {"trainables": ", ".join(codes), "commit": sweep.commit or "not in a git repository"}
    for name in {name: None for result in finished for name in result.info}:
        values = dict.fromkeys(result.info[name] for result in finished if name in result.info)
        entries[name] = ", ".join(list(values)[:MAX_NOTES])
    seconds = duration(sum(result.seconds for result in finished))
    entries["compute used"] = f"{seconds} of slots' time, in the attempts that finished each trial"
    if sweep.steps_asked:
        saved = sweep.steps_asked - sweep.steps_distinct
        entries["steps"] = f"{sweep.steps_distinct:,}; sharing trials, needs and first steps saved {saved:,}"
    return entries
