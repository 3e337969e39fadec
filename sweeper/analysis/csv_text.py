"""Rows as CSV that is safe to open in a spreadsheet."""

import csv
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from sweeper.analysis.samples import text


def write(rows: Sequence[Mapping[str, Any]], file: TextIO) -> None:
    header = list({name: None for row in rows for name in row})
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow([_escape_formula(name) for name in header])
    for row in rows:
        writer.writerow([_escape_formula(row.get(name)) for name in header])


def _escape_formula(value: Any) -> Any:
    """A value as a cell. Text that starts as a formula does gets a quote, or a spreadsheet would run it."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return text(value) if isinstance(value, list | dict) else value
