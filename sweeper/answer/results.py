"""A sweep's results: a row for each point."""

from collections.abc import Container
from typing import Any

from sweeper.answer.outcome import Outcome
from sweeper.contract.errors import suggest
from sweeper.store.records import Result, Sweep
from sweeper.store.store import Store


class Results:
    def __init__(self, store: Store, sweep: Sweep, running: Container[str] | None = None) -> None:
        self.sweep, self._store = sweep, store
        self._running = store.running(sweep.name) if running is None else running
        self._outcomes: dict[str, Outcome] = {}

    def outcome(self, trial: str) -> Outcome:
        if trial not in self._outcomes:
            self._outcomes[trial] = Outcome.read(
                self._store, self.sweep.trials[trial], trial in self._running
            )
        return self._outcomes[trial]

    def warnings(self, trial: str) -> list[str]:
        """All that a reader of this trial's numbers must know."""
        outcome = self.outcome(trial)
        found = list(outcome.commit.warnings) if isinstance(outcome.commit, Result) else []
        rule = outcome.spec.plateau
        if rule and outcome.status == "done" and rule.metric not in outcome.curves:
            advice = suggest(rule.metric, outcome.curves)
            found.append(f"plateau.metric is {rule.metric}, which was not reported. {advice}")
        for name, id in outcome.spec.needs.items():
            summary = self.outcome(id).summary if id in self.sweep.trials else {}
            if summary.get("plateau_censored"):
                found.append(
                    f"Its {name} {id} never left its own plateau in {summary['plateau_steps']:,} steps."
                )
        return found

    def rows(self, curves: bool = False) -> list[dict[str, Any]]:
        rows = []
        for point in self.sweep.points:
            outcome = self.outcome(point.trial)
            row = {
                "trial": point.trial,
                "status": outcome.status,
                "params": point.params,
                "facts": outcome.spec.facts,
                "metrics": outcome.metrics,
                "warnings": self.warnings(point.trial),
                "error": outcome.failure.error if outcome.failure else None,
            }
            if curves:
                row["curves"] = {
                    name: [list(pair) for pair in zip(curve.steps, curve.values, strict=True)]
                    for name, curve in outcome.curves.items()
                }
            rows.append(row)
        return rows

    def flat(self, curves: bool = False) -> list[dict[str, Any]]:
        """Rows with a column for each axis and metric. With `curves`, a row for each point of each curve."""
        rows = self.rows(curves)
        taken = {"trial", "status", "warnings", "error", *(("metric", "step", "value") if curves else ())}
        columns: dict[tuple[str, str], str] = {}
        for group in ("params",) if curves else ("params", "facts", "metrics"):
            for name in {name: None for row in rows for name in row[group]}:
                columns[group, name] = f"{group}.{name}" if name in taken else name
                taken.add(name)
        flat = []
        for row in rows:
            cells = {column: row[group].get(name) for (group, name), column in columns.items()}
            cells = {"trial": row["trial"], "status": row["status"], **cells}
            notes = {"warnings": " ".join(row["warnings"]) or None, "error": row["error"]}
            if not curves:
                flat.append(cells | notes)
            for metric, points in row.get("curves", {}).items():
                flat += [cells | {"metric": metric, "step": s, "value": v} | notes for s, v in points]
        return flat
