"""The table that ends a sweep, and its results in each format."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic_core import to_json

from sweeper.analysis import csv_text, scores
from sweeper.analysis.results import Results
from sweeper.analysis.samples import Sample, group_by_repeats, text, worst_end
from sweeper.analysis.values import Measure
from sweeper.analysis.wording import cell, count, plateau_words, precise, printable, table

if TYPE_CHECKING:
    from sweeper.analysis.claims import Verdict

MAX_ROWS, MAX_METRICS, MAX_SEEDS, MAX_NOTES, MAX_BEST = 60, 5, 8, 10, 10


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
    lines += ["Each figure is the median over the seeds."] * any(len(group) > 1 for group in groups)
    lines += [f"[{number}] {note}" for note, number in list(notes.items())[:MAX_NOTES]]
    return "\n".join(map(printable, [*lines, *[""] * bool(best), *best, *_failures(results)]))


def _best(results: Results) -> list[str]:
    """The title and the table of a search's best points. There are none if the sweep is no search."""
    if not (ranking := scores.table(results, MAX_BEST)):
        return []
    goals, statuses = scores.objectives(results), Counter(sample.outcome.status for sample in results.samples)
    title = "The Pareto front" if len(goals) > 1 else "The best points"
    aims = " and ".join(f"{'highest' if goal == 'max' else 'lowest'} {name}" for name, goal in goals.items())
    counts = ", ".join(f"{number:,} {status}" for status, number in statuses.items())
    rows = [list(map(precise, row)) for row in ranking[1]]
    return [f"{title}, by {aims} ({counts}). {results.sweep.ended}".strip(), table(ranking[0], rows)]


def claims(verdicts: Sequence["Verdict"]) -> str:
    """The verdicts as text, under each claim's words."""
    rows = []
    for index, verdict in enumerate(verdicts[:MAX_ROWS]):
        if not index or verdicts[index - 1].name != verdict.name:
            rows.append(printable(verdict.says))
        parts = (verdict.case and f"{verdict.case}:", verdict.figures, verdict.note)
        rows.append(printable(f"  {verdict.verdict:<12}  {'  '.join(filter(None, parts))}"))
    more = [f"... and {len(verdicts) - MAX_ROWS:,} more."] * (len(verdicts) > MAX_ROWS)
    return "\n".join(["Claims, each with its effect [90% interval over seeds]:", *rows, *more])


def _row(group: list[Sample], shown: list[str], notes: dict[str, int], results: Results) -> dict[str, str]:
    """The cells of one group of seeds, by column. Its warnings are numbered in `notes`.

    Columns that are not axes start with a space, so that no name can hide an axis.
    """
    from sweeper.analysis.statistics import median_over_seeds

    def median_cell(name: str) -> str:
        median = median_over_seeds(group, name, worst_end(name, results.sweep.report.values))
        return _format_measure(median) if median else ""

    row = {name: text(value) for name, value in group[0].non_repeat_params.items()}
    facts, statuses = group[0].outcome.spec.facts, Counter(sample.outcome.status for sample in group)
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
    row[" notes"] = "".join(f"[{notes.setdefault(note, len(notes) + 1)}]" for note in warnings)
    return row


def _format_measure(measure: Measure) -> str:
    return ">" * measure.censored + cell(measure.value) if math.isfinite(measure.value) else "diverged"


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
    return lines[:MAX_NOTES] + ["... and more."] * (len(lines) > MAX_NOTES)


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
        shown = {name: text if name in results.axes else cell for name in header}
        print(table(header, [["" if row[n] is None else shown[n](row[n]) for n in header] for row in rows]))
