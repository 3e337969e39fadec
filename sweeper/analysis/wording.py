"""Numbers and tables as text."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size

from sweeper.analysis.samples import text


def printable(words: str) -> str:
    """Text with its control codes replaced, so that a user's text can't drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", words)


def cell(value: Any) -> str:
    """A value as a table's cell, with about three digits."""
    if isinstance(value, float):
        return f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"
    return "" if value is None else text(value)


def precise(value: Any) -> str:
    """A cell with five digits, for scores that are ranked and so lie close together."""
    return f"{value:.5g}" if isinstance(value, float) else cell(value)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def plateau_words(name: str) -> str:
    """The name of a plateau's length in words: `late_plateau_steps` is "late plateau"."""
    return name.removesuffix("_steps").replace("_", " ")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table as aligned columns.

    It is never cut or wrapped, so no digit is lost in a narrow terminal or a log.
    """
    lines = [[printable(words).replace("\n", " ") for words in line] for line in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["─" * width for width in widths])
    return "\n".join("  ".join(map(set_cell_size, line, widths)).rstrip() for line in lines)
