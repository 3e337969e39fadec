"""Writing a sweep's report to ./reports/NAME."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sweeper.analysis import csv_text
from sweeper.analysis.claims import Verdict
from sweeper.analysis.results import Results
from sweeper.planning.identity import digest
from sweeper.store.records import Links

CONTENTS = ".contents.json"  # what was written, and from what


def write(results: Results, verdicts: Sequence[Verdict], force: bool) -> tuple[Path, str]:
    """Write the report, and return its page's path and a digest of what it shows.

    A report that is up to date is left as it is, unless `force` is set.
    """
    folder = Path("reports", results.sweep.name)
    links = results.store.sweeps.find(Links, results.sweep.name)
    outcomes = map(results.outcome, results.sweep.trials)
    shown = [(o.status, o.commit and o.commit.prefix, o.failure) for o in outcomes]
    state = digest([version("sweeper"), results.sweep.model_dump_json(), links, shown])
    previous: dict[str, Any] = {"state": None, "files": []}
    with suppress(OSError, ValueError):
        previous = json.loads((folder / CONTENTS).read_text())
    if (
        not force
        and previous["state"] == state
        and all((folder / name).exists() for name in previous["files"])
    ):
        return folder / "index.html", state

    from sweeper.reporting import figures, page, paper

    (folder / "figures").mkdir(parents=True, exist_ok=True)
    charts = figures.charts(results)
    written = [_csv(results.flat(), folder / "trials.csv")]
    if verdicts:
        written.append(_csv([_row(verdict) for verdict in verdicts], folder / "claims.csv"))
    for chart in charts:
        if chart.numbers:
            written += [
                _csv(chart.numbers, folder / "figures" / f"{chart.name}.csv"),
                *paper.save(chart, folder / "figures"),
            ]
    written.append(folder / "index.html")
    written[-1].write_text(page.render(results, charts, verdicts, links), "utf-8")
    names = [path.relative_to(folder).as_posix() for path in written]
    for path in [*folder.glob("*.csv"), *folder.glob("figures/*")]:  # a figure that is gone must not linger
        if path not in written and path.relative_to(folder).as_posix() in previous["files"]:
            path.unlink()
    (folder / CONTENTS).write_text(json.dumps({"state": state, "files": names}))
    return folder / "index.html", state


def files(page: Path) -> list[Path]:
    """The files that were written with a page, and none that a user has put beside it."""
    return [page.parent / name for name in json.loads((page.parent / CONTENTS).read_text())["files"]]


def _csv(rows: Sequence[Mapping[str, Any]], path: Path) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv_text.write(rows, file)
    return path


def _row(verdict: Verdict) -> dict[str, Any]:
    names = ("effect_least", "effect_most", "interval_low", "interval_high")
    figures = dict(zip(names, verdict.effect or [None] * 4, strict=True))
    words = {"claim": verdict.name, "says": verdict.says, "case": verdict.case, "verdict": verdict.verdict}
    return words | figures | {"note": verdict.note}
