"""The report's one HTML page."""

from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from sweeper.analysis import scores
from sweeper.analysis.claims import Verdict
from sweeper.analysis.outcome import censored_flag
from sweeper.analysis.results import Results
from sweeper.analysis.samples import grouped, text
from sweeper.analysis.wording import cell, count, duration, precise
from sweeper.reporting import interactive
from sweeper.reporting.chart import Chart
from sweeper.store.records import Links, Result

MAX_ROWS, MAX_NOTES, MAX_VERDICTS, MAX_BEST = 5000, 20, 500, 20


def render(
    results: Results, charts: Sequence[Chart], verdicts: Sequence[Verdict], links: Links | None
) -> str:
    outcomes = [results.outcome(trial) for trial in results.sweep.trials]
    statuses = Counter(outcome.status for outcome in outcomes)
    failed = grouped((o for o in outcomes if o.failure), lambda o: o.failure and o.failure.error)
    header, rows = _table(results)
    template = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return template.from_string((files(__package__) / "page.html").read_text("utf-8")).render(
        sweep=results.sweep,
        statuses=f"{count(len(outcomes), 'trial')}: {', '.join(f'{n:,} {s}' for s, n in statuses.items())}",
        unfinished=statuses["pending"] + statuses["running"],
        warnings=list({warning: None for s in results.samples for warning in s.warnings})[:MAX_NOTES],
        verdicts=verdicts[:MAX_VERDICTS],
        charts=charts,
        best=(best := scores.table(results, MAX_BEST))
        and (best[0], [list(map(precise, row)) for row in best[1]]),
        plots={chart.name: interactive.plot(chart) for chart in charts if chart.numbers},
        failures=[
            (first.failure.error, " ".join(o.spec.id for o in (first, *rest[:50])), first.failure.traceback)
            for first, *rest in failed[: 10 * MAX_NOTES]
            if first.failure
        ],
        header=header,
        rows=[(links and links.run(row[0]), row) for row in rows],
        comparison=links and links.comparison([point.trial for point in results.sweep.points]),
        provenance=_provenance(results),
        plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"),
    )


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
        return ">" * bool(row.get(flags[name])) + cell(row[name])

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
