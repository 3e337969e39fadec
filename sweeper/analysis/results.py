"""A sweep's results: a sample, and a row, for each point."""

import re
from collections.abc import Container, Iterable
from functools import cached_property
from typing import Any

from sweeper.analysis.outcome import Outcome
from sweeper.analysis.samples import Sample, add_value, plateau_names
from sweeper.contract.errors import suggest
from sweeper.store.records import Result, Sweep, SweepPoint
from sweeper.store.store import Store


def with_earlier(store: Store, sweep: Sweep, trials: Iterable[str]) -> Sweep:
    """A copy of the sweep whose points are its earlier ones: those among `trials` that have finished."""
    earlier = store.sweeps.earlier(sweep)
    specs = {id: result.spec for id in trials if (result := store.result(id))}
    points = [SweepPoint(params=earlier[id].params, trial=id) for id in specs]
    return Sweep(**dict(sweep) | {"points": points, "trials": specs, "stop": None, "stop_key": None})


class Results:
    def __init__(self, store: Store, sweep: Sweep, running: Container[str] | None = None) -> None:
        """Read outcomes as they are asked for.

        `running` holds the running trials, by default as the store says.
        """
        self.sweep = sweep
        self.store = store
        self._running = store.running() if running is None else running
        self._outcomes: dict[str, Outcome] = {}

    def outcome(self, trial: str) -> Outcome:
        if trial not in self._outcomes:
            self._outcomes[trial] = Outcome.read(
                self.store,
                self.sweep.trials[trial],
                trial in self._running,
                self.sweep.stops_of(trial),
                self.sweep.stop,
            )
        return self._outcomes[trial]

    @property
    def ended(self) -> bool:
        """Whether every trial has ended: none has failed, or is left to do."""
        return all(self.outcome(trial).ended for trial in self.sweep.trials)

    def doubts(self, trial: str) -> list[str]:
        """A warning for each of a trial's needs that never left its plateau, and so had nothing to pass on."""
        doubts = []
        for name, need in self.sweep.trials[trial].needs.items():
            if need not in self.sweep.trials:
                continue
            plateau = self.outcome(need).plateau
            if plateau and plateau.censored:
                doubts.append(f"Its {name} {need} never left its own plateau in {plateau.value:,} steps.")
        return doubts

    def warnings(self, trial: str) -> list[str]:
        """All that a reader of this trial's numbers must know."""
        outcome = self.outcome(trial)
        warnings = list(outcome.commit.warnings) if isinstance(outcome.commit, Result) else []
        rules = {
            "plateau": outcome.spec.plateau,
            "stop": self.sweep.stop if self.sweep.stops_of(trial) else None,
        }
        for section, rule in rules.items():
            if rule and rule.metric and outcome.status == "done" and rule.metric not in outcome.curves:
                advice = suggest(rule.metric, outcome.curves)
                warnings.append(f"{section}.metric is {rule.metric}, which was not reported. {advice}")
        if outcome.status == "done" and trial not in self.sweep.needed:
            for name in self.sweep.search.metric:
                sample = Sample(params={}, outcome=outcome, axes={}, warnings=[], doubts=[], over=())
                if name not in self.sweep.report.values and not sample.measure(name):
                    advice = suggest(name, outcome.metrics)
                    warnings.append(f"search.metric is {name}, which was not reported. {advice}")
        return warnings + self.doubts(trial)

    @cached_property
    def axes(self) -> dict[str, None]:
        """The names of the sweep's axes, as an ordered set."""
        return {name: None for point in self.sweep.points for name in point.params}

    @cached_property
    def metrics(self) -> list[str]:
        """The names of all curves. Losses and accuracies come first, as they are the likeliest to matter."""
        names = {name for sample in self.samples for name in sample.outcome.curves}
        return sorted(names, key=lambda name: ("_by_" in name, not re.search("loss|acc", name), name))

    @cached_property
    def plateaus(self) -> list[str]:
        """The names of the plateaus' lengths that any trial has, such as `plateau_steps`."""
        return plateau_names(self.samples)

    @cached_property
    def samples(self) -> list[Sample]:
        """A sample for each point, with the report's values worked out."""
        samples = [
            Sample(
                point.params,
                self.outcome(point.trial),
                self.axes,
                self.warnings(point.trial),
                self.doubts(point.trial),
                self.sweep.over,
            )
            for point in self.sweep.points
        ]
        for name, value in self.sweep.report.values.items():
            add_value(samples, name, value, self.sweep.computed.get(name, {}))
        return samples

    def rows(self, curves: bool = False) -> list[dict[str, Any]]:
        """A nested row for each point, as `results` gives them in JSON."""
        rows = []
        censorable = {name for s in self.samples for name, measure in s.values.items() if measure.censored}
        censorable |= {name for name, value in self.sweep.report.values.items() if value.crossing}
        for sample in self.samples:
            outcome = sample.outcome
            metrics = outcome.metrics
            stop_reason = outcome.commit.reason if isinstance(outcome.commit, Result) else None
            for name, measure in sample.values.items():
                metrics[name] = measure.value
                if name in censorable:
                    metrics[f"{name}_censored"] = measure.censored
            row = {
                "trial": outcome.spec.id,
                "status": outcome.status,
                "params": sample.params,
                "facts": outcome.spec.facts,
                "metrics": metrics,
                "warnings": sample.warnings,
                "error": outcome.failure.error if outcome.failure else None,
                "stopped": stop_reason or None,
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
        taken = {"trial", "status", "stopped", "warnings", "error"}
        groups = ["params"]
        if curves:
            taken |= {"metric", "step", "value"}
        else:
            groups += ["facts", "metrics"]
        columns: dict[tuple[str, str], str] = {}
        for group in groups:
            for name in {name: None for row in rows for name in row[group]}:
                columns[group, name] = f"{group}.{name}" if name in taken else name
                taken.add(name)
        flat = []
        for row in rows:
            cells = {column: row[group].get(name) for (group, name), column in columns.items()}
            cells = {"trial": row["trial"], "status": row["status"], **cells}
            notes = {"warnings": " ".join(row["warnings"]) or None, "error": row["error"]}
            if self.sweep.stop:
                notes["stopped"] = row["stopped"]
            if curves:
                for metric, points in row["curves"].items():
                    flat += [cells | {"metric": metric, "step": s, "value": v} | notes for s, v in points]
            else:
                flat.append(cells | notes)
        return flat
