"""Finding the modules that this process has imported since some moment, without reading the thousands before it."""

import sys
from itertools import takewhile


def latest() -> str:
    """The name of the module that was imported last."""
    return next(reversed(sys.modules))


def since(name: str) -> list[str]:
    """The names of the modules that were imported after this one, in order. If it has been removed, all of them."""
    return list(takewhile(name.__ne__, reversed(sys.modules)))[::-1]
