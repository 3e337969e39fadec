"""How bad input is reported."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Bad input, found before any training. The message says where it is and how to mend it."""


class RunError(Exception):
    """The sweep can't go on, through no fault of its input: a full disk, say. Running it again resumes it."""


class FastPathError(Exception):
    """A CUDA graph or a kernel has left the GPU unusable. The stack goes on in a new process, without them."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known word nearest to a mistyped one, or else the known words."""
    choices = sorted(known)
    if nearest := get_close_matches(word, choices, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"The choices are {', '.join(choices)}." if choices else "There are none."
