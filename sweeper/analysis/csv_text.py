"""Rows as CSV that is safe to open in a spreadsheet."""

import csv
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from sweeper.analysis.samples import text


def write(rows: Sequence[Mapping[str, Any]], file: TextIO) -> None:
    header = list({name: None for row in rows for name in row})
    lines: list[Sequence[Any]] = [header, *([row.get(name) for name in header] for row in rows)]
    csv.writer(file, lineterminator="\n").writerows(
        [_escape_formula(value) for value in line] for line in lines
    )


def _escape_formula(value: Any) -> Any:
    """A value as a cell. Text that starts as a formula does gets a quote, or a spreadsheet would run it."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return text(value) if isinstance(value, list | dict) else value
