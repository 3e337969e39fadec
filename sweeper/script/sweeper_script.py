"""The inside of a `command:` trial. This folder is first on the script's path, and needs no library.

Run as a program, it runs a script's text as that was hashed.
"""

import json
import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any


def send(metrics: Mapping[str, float], step: int | None = None, *warnings: str) -> None:
    _write({"metrics": metrics, "step": step, "warnings": warnings})


def send_lack_of_memory() -> None:
    """Tell the worker if torch has run out of GPU memory here. The script may have caught the error."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda and cuda.is_initialized() and cuda.memory_stats().get("num_ooms"):
        _write({"lacked_memory": True})


def _write(message: Mapping[str, Any]) -> None:
    """One short write to the end of a file, so that several processes can report at once."""
    with Path(os.environ["SWEEPER_REPORTS"]).open("ab", buffering=0) as file:
        file.write(json.dumps(message).encode() + b"\n")


@cache
def hashed() -> Any:
    """The `texts` of the user's Python files by path, the paths of the `inputs`, and the user's `folder`."""
    return json.loads(Path(os.environ["SWEEPER_SOURCES"]).read_bytes())


def launch() -> None:
    from sweeper_code import compile_text

    del sys.argv[0]
    path = Path(sys.argv[0])
    sys.path[0] = str(path.resolve().parent)
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = str(path.absolute())
    exec(compile_text(hashed()["texts"][str(path.resolve())], main.__file__), vars(main))


if __name__ == "__main__":
    launch()
