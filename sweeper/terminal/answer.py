"""The table that ends a sweep, and its results in each format."""

import csv
import sys
from collections import Counter, defaultdict
from typing import Any

from pydantic_core import to_json

from sweeper.answer.groups import SEED, Group, Length, median_length, over_seeds
from sweeper.answer.results import Results
from sweeper.terminal import text

MOST_ROWS, MOST_METRICS, MOST_SEEDS, MOST_NOTES = 60, 5, 8, 10


def summary(results: Results) -> str:
    """A row for each point but for its seed, then the notes that the numbers must be read with."""
    groups = over_seeds(results)
    metrics = list({name: None for group in groups for o in group.done for name in o.curves})
    shown = results.sweep.headline or metrics[:MOST_METRICS]
    notes: dict[str, int] = {}
    rows = [_row(group, shown, results, notes) for group in groups[:MOST_ROWS]]
    axes = {name: None for row in groups[:MOST_ROWS] for name in row.params}
    header = [
        name for name in axes | {n: None for row in rows for n in row} if any(r.get(name) for r in rows)
    ]
    lines = [
        text.table([name.strip() for name in header], [[row.get(n, "") for n in header] for row in rows])
    ]
    if len(groups) > MOST_ROWS:
        lines.append(f"... and {len(groups) - MOST_ROWS:,} more rows.")
    lines += _legend(groups)
    lines += [f"[{number}] {note}" for note, number in list(notes.items())[:MOST_NOTES]]
    return "\n".join(map(text.printable, [*lines, *_failures(results)]))


def _row(group: Group, shown: list[str], results: Results, notes: dict[str, int]) -> dict[str, str]:
    """Columns that are not axes start with a space, so that no name can hide an axis."""
    row = {name: text.exact(value) for name, value in group.params.items()}
    facts = group.outcomes[0].spec.facts
    row |= {f" {name}": text.cell(facts[name]) for name in shown if name in facts}
    if lengths := group.lengths:
        row[" plateau_steps"] = _length(median_length(lengths))
        if len(group.outcomes) > 1:
            censored = f"{sum(length.censored for length in lengths)} of {len(lengths)} censored"
            row[" by seed"] = " ".join(map(_length, lengths)) if len(lengths) <= MOST_SEEDS else censored
    row |= {f" {name}": text.cell(group.mean(name)) for name in shown if name not in facts}
    statuses = Counter(outcome.status for outcome in group.outcomes)
    row[" trials"] = ", ".join(f"{number} {status}" for status, number in statuses.items())
    warnings = {note: None for outcome in group.outcomes for note in results.warnings(outcome.spec.id)}
    row[" notes"] = "".join(f"[{notes.setdefault(note, len(notes) + 1)}]" for note in warnings)
    return row


def _length(length: Length) -> str:
    return f"{'>' * length.censored}{length.steps:.0f}"


def _legend(groups: list[Group]) -> list[str]:
    lines = []
    if rules := {o.spec.plateau for g in groups for o in g.done if o.spec.plateau and o.summary}:
        rule = next(iter(rules))
        side = f"above {rule.above:g}" if rule.above is not None else f"below {rule.below:g}"
        when = (
            f"{rule.metric} is {side}" if len(rules) == 1 else f"{rule.metric} passes the trial's threshold"
        )
        lasting = f" for {rule.lasting} points" if rule.lasting > 1 else ""
        lines.append(f"A plateau ends when {when}{lasting}. >N is censored: it outlasted the N steps run.")
    if any(len(group.done) > 1 for group in groups):
        median = "plateau_steps is the median, and metrics" if rules else "Metrics"
        lines.append(f"{median} are the mean of the last value, over each {SEED} that is done.")
    return lines


def _failures(results: Results) -> list[str]:
    by_error = defaultdict(list)
    for trial in results.sweep.trials:
        if failure := results.outcome(trial).failure:
            by_error[failure.error].append(trial)
    lines = [
        f"{text.count(len(ids), 'trial')} failed, such as {ids[0]}: {error}"
        for error, ids in by_error.items()
    ]
    return lines[:MOST_NOTES] + ["... and more."] * (len(lines) > MOST_NOTES)


def write(results: Results, format: str, curves: bool) -> None:
    if format == "json":
        print(to_json(results.rows(curves), inf_nan_mode="null").decode())
        return
    rows = results.flat(curves)
    header = list(rows[0]) if rows else []
    if format == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows(
            [_inert(value) for value in row] for row in [header, *(row.values() for row in rows)]
        )
    elif rows:
        header = [name for name in header if any(row[name] is not None for row in rows)]
        axes = {name for point in results.sweep.points for name in point.params}
        shown = {name: text.exact if name in axes else text.cell for name in header}
        print(text.table(header, [["" if r[n] is None else shown[n](r[n]) for n in header] for r in rows]))


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts as a formula does."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return text.exact(value) if isinstance(value, list | dict) else value
