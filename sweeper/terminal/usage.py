"""The store's size, for `gc`."""

from collections.abc import Collection

from rich.filesize import decimal

from sweeper.analysis.wording import count, table
from sweeper.store.garbage import Survey


def describe(survey: Survey, forgotten: Collection[str]) -> str:
    """A table of the space that each sweep takes, then how much of the store is garbage."""
    rows = []
    for name, usage in survey.sweeps.items():
        label = f"{name} (to be forgotten)" if name in forgotten else name
        rows.append((label, decimal(usage.present), decimal(usage.earlier)))
    lines = [table(("sweep", "its points", "its earlier points"), rows), ""] if rows else []
    lines.append(f"The store holds {decimal(survey.total)}. What sweeps share counts for each.")
    if not survey.garbage:
        return "\n".join([*lines, "All of it is needed. --earlier and --forget NAME give up more."])
    trials = sum(path.startswith("trials/") for path in survey.garbage)
    among = f", which includes {count(trials, 'finished trial')}" if trials else ""
    return "\n".join([*lines, f"No sweep needs {decimal(sum(survey.garbage.values()))} of it{among}."])


def freed(size: int) -> str:
    return f"Removed {decimal(size)}."
