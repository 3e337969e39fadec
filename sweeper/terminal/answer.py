"""The table that ends a sweep, and its results in each format."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from sweeper.analysis import csv_text, scores
from sweeper.analysis.results import Results
from sweeper.analysis.samples import Sample, group_by_repeats, text, worst_end
from sweeper.analysis.values import Measure
from sweeper.analysis.wording import cell, count, plateau_words, precise, printable, table

if TYPE_CHECKING:
    from sweeper.analysis.claims import Verdict

MAX_ROWS = 60
MAX_METRICS = 5
MAX_SEEDS = 8
MAX_NOTES = 10
MAX_BEST = 10


def summary(results: Results) -> str:
    """The table that ends a sweep, with a row for each group of seeds, then the notes to read its numbers with."""
    best = _best(results)
    if best and results.sweep.search.method != "grid":
        warnings = list({note: None for sample in results.samples for note in sample.warnings})[:MAX_NOTES]
        return "\n".join(map(printable, [*best, *warnings, *_failures(results)]))
    groups = group_by_repeats(results.samples)
    report = results.sweep.report
    claimed = (claim.of for claim in report.claims.values() if claim.of in report.values)
    headline = results.sweep.headline or [*report.values, *results.metrics][:MAX_METRICS]
    shown = list(dict.fromkeys([*headline, *claimed]))
    notes: dict[str, int] = {}
    rows = [_row(group, shown, notes, results) for group in groups[:MAX_ROWS]]
    columns = results.axes | {name: None for row in rows for name in row}
    header = [name for name in columns if any(row.get(name) for row in rows)]
    by_seed = {f" {name} by seed" for name in results.plateaus}
    titles = ["by seed" if name in by_seed else name.strip() for name in header]
    lines = [table(titles, [[row.get(n, "") for n in header] for row in rows])]
    if len(groups) > MAX_ROWS:
        lines.append(f"... and {len(groups) - MAX_ROWS:,} more rows.")
    lines += _legend(results)
    if any(len(group) > 1 for group in groups):
        lines.append("Each figure is the median over the seeds.")
    lines += [f"[{number}] {note}" for note, number in list(notes.items())[:MAX_NOTES]]
    if best:
        lines += ["", *best]
    lines += _failures(results)
    return "\n".join(map(printable, lines))


def _best(results: Results) -> list[str]:
    """The title and the table of a search's best points. There are none if the sweep is no search."""
    ranking = scores.table(results, MAX_BEST)
    if not ranking:
        return []
    header, rows = ranking
    goals = scores.objectives(results)
    statuses = Counter(sample.outcome.status for sample in results.samples)
    title = "The Pareto front" if len(goals) > 1 else "The best points"
    aims = " and ".join(f"{'highest' if goal == 'max' else 'lowest'} {name}" for name, goal in goals.items())
    counts = ", ".join(f"{number:,} {status}" for status, number in statuses.items())
    cells = [list(map(precise, row)) for row in rows]
    return [f"{title}, by {aims} ({counts}). {results.sweep.ended}".strip(), table(header, cells)]


def claims(verdicts: Sequence["Verdict"]) -> str:
    """The verdicts as text, under each claim's words."""
    rows = []
    for index, verdict in enumerate(verdicts[:MAX_ROWS]):
        if not index or verdicts[index - 1].name != verdict.name:
            rows.append(printable(verdict.says))
        parts = (verdict.case and f"{verdict.case}:", verdict.figures, verdict.note)
        rows.append(printable(f"  {verdict.verdict:<12}  {'  '.join(filter(None, parts))}"))
    if len(verdicts) > MAX_ROWS:
        rows.append(f"... and {len(verdicts) - MAX_ROWS:,} more.")
    return "\n".join(["Claims, each with its effect [90% interval over seeds]:", *rows])


def _row(group: list[Sample], shown: list[str], notes: dict[str, int], results: Results) -> dict[str, str]:
    """The cells of one group of seeds, by column. Its warnings are numbered in `notes`.

    Columns that are not axes start with a space, so that no name can hide an axis.
    """
    from sweeper.analysis.statistics import median_over_seeds

    def median_cell(name: str) -> str:
        median = median_over_seeds(group, name, worst_end(name, results.sweep.report.values))
        return _format_measure(median) if median else ""

    row = {name: text(value) for name, value in group[0].non_repeat_params.items()}
    facts = group[0].outcome.spec.facts
    statuses = Counter(sample.outcome.status for sample in group)
    row |= {f" {name}": cell(facts[name]) for name in shown if name in facts}
    for name in results.plateaus:
        lengths = [
            s.outcome.plateaus[name] for s in group if s.outcome.measured and name in s.outcome.plateaus
        ]
        if lengths:
            row[f" {name}"] = median_cell(name)
        if lengths and len(group) > 1:
            row[f" {name} by seed"] = _by_seed(lengths)
    row |= {f" {name}": median_cell(name) for name in shown if name not in facts}
    row[" trials"] = ", ".join(f"{number} {status}" for status, number in statuses.items())
    warnings = {note: None for sample in group for note in sample.warnings}
    for note in warnings:
        if note not in notes:
            notes[note] = len(notes) + 1
    row[" notes"] = "".join(f"[{notes[note]}]" for note in warnings)
    return row


def _format_measure(measure: Measure) -> str:
    if not math.isfinite(measure.value):
        return "diverged"
    return f">{cell(measure.value)}" if measure.censored else cell(measure.value)


def _by_seed(lengths: Sequence[Measure]) -> str:
    if len(lengths) > MAX_SEEDS:
        return f"{sum(length.censored for length in lengths)} of {len(lengths)} censored"
    return " ".join(map(_format_measure, lengths))


def _legend(results: Results) -> list[str]:
    """A sentence for each rule by which a plateau ends."""
    lines = []
    for name in results.plateaus:
        specs = (sample.outcome.spec for sample in results.samples if name in sample.outcome.plateaus)
        rule, *others = {spec.plateaus[name.removesuffix("_steps")] for spec in specs}
        side = f"above {rule.above:g}" if rule.above is not None else f"below {rule.below:g}"
        when = "passes the trial's threshold" if others else f"is {side}"
        lasting = f" for {rule.lasting} points" if rule.lasting > 1 else ""
        lines.append(f"A {plateau_words(name)} ends when {rule.metric} {when}{lasting}.")
    if lines:
        lines[-1] += " >N is censored: the N steps run had no such end."
    return lines


def _failures(results: Results) -> list[str]:
    """A line for each distinct error."""
    by_error = defaultdict(list)
    for trial in results.sweep.trials:
        if failure := results.outcome(trial).failure:
            by_error[failure.error].append(trial)
    lines = [
        f"{count(len(ids), 'trial')} failed, such as {ids[0]}: {error}" for error, ids in by_error.items()
    ]
    if len(lines) > MAX_NOTES:
        return [*lines[:MAX_NOTES], "... and more."]
    return lines


def write(results: Results, format: str, curves: bool) -> None:
    """Print the results as JSON, as CSV or as a table."""
    if format == "json":
        print(to_json(results.rows(curves), inf_nan_mode="null").decode())
        return
    rows = results.flat(curves)
    if format == "csv":
        csv_text.write(rows, sys.stdout)
    elif rows:
        header = [name for name in rows[0] if any(row[name] is not None for row in rows)]

        def shown(row: dict[str, Any], name: str) -> str:
            if name in results.axes and row[name] is not None:
                return text(row[name])
            return cell(row[name])

        print(table(header, [[shown(row, name) for name in header] for row in rows]))
