"""Bringing a trial's MLflow run into line with the store. It can be cut off and repeated at any moment."""

import logging
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeper.answer.outcome import Outcome
from sweeper.answer.results import Results
from sweeper.answer.samples import label, text
from sweeper.planning.identity import digest
from sweeper.store.records import Links, Result, Sweep
from sweeper.tracking.location import quieten

quieten()

from mlflow import MlflowClient  # noqa: E402
from mlflow.entities import Metric, Param, Run, RunTag  # noqa: E402

STATUS = {
    "done": "FINISHED",
    "stopped": "FINISHED",
    "running": "RUNNING",
    "pending": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}
METRICS_A_CALL, PARAMS_A_CALL, LONGEST_VALUE = 1000, 100, 6000  # MLflow's limits

Logged = set[tuple[str, int, int, float | None]]


@dataclass
class _Run:
    id: str
    params: dict[str, str] = field(default_factory=dict)
    state: str = ""  # a digest of what it showed when it was last whole
    metrics: list[str] = field(default_factory=list)
    logged: Logged | None = None  # read from MLflow when first needed


def answers(uri: str) -> None:
    """Raise unless MLflow does."""
    MlflowClient(uri).search_experiments(max_results=1)


class View:
    def __init__(self, uri: str, sweep: Sweep) -> None:
        logging.getLogger("mlflow").setLevel(logging.ERROR)
        self._client = client = MlflowClient(uri)
        self._sweep, self._labels = sweep, _labels(sweep)
        found = client.get_experiment_by_name(sweep.name)
        if found and found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
        note = {"mlflow.note.content": sweep.description, "mlflow.experimentKind": "custom_model_development"}
        self._experiment = found.experiment_id if found else client.create_experiment(sweep.name, tags=note)
        self._runs: dict[str, _Run] = {}
        for run in self._search():
            if (trial := run.data.tags.get("sweeper.trial")) in self._runs:
                client.delete_run(run.info.run_id)  # two drivers both made one
            elif trial:
                state = run.data.tags.get("sweeper.state", "")
                self._runs[trial] = _Run(run.info.run_id, run.data.params, state, list(run.data.metrics))

    def _search(self) -> Iterator[Run]:
        token = None
        while True:
            page = self._client.search_runs([self._experiment], order_by=["start_time ASC"], page_token=token)
            yield from page
            if not (token := page.token):
                return

    def show(self, trial: str, results: Results) -> None:
        outcome, run = results.outcome(trial), self._runs.get(trial)
        if outcome.status == "pending" and not run:
            return
        if trial not in self._labels:
            self._sweep, self._labels = results.sweep, _labels(results.sweep)
        name, axes = self._labels[trial]
        params, tags = (
            _params(outcome, axes),
            _tags(outcome, results.warnings(trial)) | {"mlflow.runName": name},
        )
        links = self.links(outcome.spec.needs.values())
        needs = ((need, links.run(id)) for need, id in outcome.spec.needs.items())
        tags["mlflow.note.content"] = " ".join(f"Needs [{need}]({link})." for need, link in needs if link)
        state = digest([params, tags, outcome.summary, outcome.commit and outcome.commit.prefix])
        if run and run.state == state:
            return
        metrics = {_identify(metric): metric for metric in _metrics(outcome)}
        # MLflow can't change a param or remove a point, so a run that contradicts the store is replaced.
        contradicts = run and any(params.get(key, value) != value for key, value in run.params.items())
        if run and (contradicts or not self._logged(run) <= metrics.keys()):
            self._client.delete_run(run.id)
            run = None
        if not run:
            start = min((metric.timestamp for metric in metrics.values()), default=None)
            made = self._client.create_run(self._experiment, start, {"sweeper.trial": trial}, name)
            run = self._runs[trial] = _Run(made.info.run_id, logged=set())
        logged = self._logged(run)
        new_params = [Param(key, value) for key, value in params.items() if key not in run.params]
        new_metrics = [metric for key, metric in metrics.items() if key not in logged]
        for at in range(0, len(new_params), PARAMS_A_CALL):
            self._client.log_batch(run.id, params=new_params[at : at + PARAMS_A_CALL], synchronous=True)
        for at in range(0, len(new_metrics), METRICS_A_CALL):
            self._client.log_batch(run.id, new_metrics[at : at + METRICS_A_CALL], synchronous=True)
        if outcome.status == "running":
            self._client.update_run(run.id, "RUNNING")
        else:
            self._client.set_terminated(run.id, STATUS[outcome.status], _ended(outcome))
        last = [
            RunTag(key, value[:LONGEST_VALUE]) for key, value in (tags | {"sweeper.state": state}).items()
        ]
        self._client.log_batch(run.id, tags=last, synchronous=True)
        run.params, run.state, run.metrics = params, state, list({key[0] for key in metrics})
        run.logged = set(metrics) if outcome.status == "running" else None

    def links(self, trials: Iterable[str], base: str = "") -> Links:
        runs = {trial: self._runs[trial].id for trial in trials if trial in self._runs}
        return Links(base=base, experiment=self._experiment, runs=runs)

    def attach(self, folder: Path, files: Iterable[Path], state: str) -> None:
        """Only runs hold files, and each run is a trial. So the first point's takes the report."""
        first = self._sweep.points[0].trial
        if first not in self._runs:
            return
        run = self._runs[first].id
        if self._client.get_run(run).data.tags.get("sweeper.report") != state:
            for file in files:
                self._client.log_artifact(
                    run, str(file), ("report" / file.parent.relative_to(folder)).as_posix()
                )
            page = f"{self.links([first]).run(first)}/artifacts/report/index.html"
            note = f"[The report]({page}). {self._sweep.description}"
            self._client.set_experiment_tag(self._experiment, "mlflow.note.content", note.strip())
            self._client.set_tag(run, "sweeper.report", state)

    def _logged(self, run: _Run) -> Logged:
        if run.logged is None:
            histories = (self._client.get_metric_history(run.id, name) for name in run.metrics)
            run.logged = {_identify(metric) for history in histories for metric in history}
        return run.logged


def _identify(metric: Metric) -> tuple[str, int, int, float | None]:
    """MLflow stores infinity as the largest float, so such values are not compared."""
    value = metric.value if abs(metric.value) < 1e308 and not math.isnan(metric.value) else None
    return metric.key, metric.step, metric.timestamp, value


def _ended(outcome: Outcome) -> int | None:
    return outcome.commit.time if outcome.commit else None


def _metrics(outcome: Outcome) -> Iterator[Metric]:
    for name, curve in outcome.curves.items():
        for step, value, time in zip(curve.steps, curve.values, curve.times, strict=True):
            yield Metric(name, value, time, step)
    for name, figure in outcome.summary.items():
        yield Metric(name, float(figure), _ended(outcome) or 0, 0)


def _params(outcome: Outcome, axes: dict[str, Any]) -> dict[str, str]:
    def flatten(values: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
        for key, value in values.items():
            if isinstance(value, dict) and value:
                yield from flatten(value, f"{prefix}{key}.")
            else:
                yield re.sub(r"[^\w .-]", "_", f"{prefix}{key}")[:250], text(value)[:LONGEST_VALUE]

    return dict(
        pair for values in (outcome.spec.facts, axes, outcome.spec.config) for pair in flatten(values, "")
    )


def _tags(outcome: Outcome, warnings: list[str]) -> dict[str, str]:
    tags = {
        "status": outcome.status,
        "trainable": outcome.spec.trainable,
        "warnings": " ".join(warnings),
        "error": outcome.failure.error if outcome.failure else "",
        **(
            {"stopped": outcome.commit.reason}
            if isinstance(outcome.commit, Result) and outcome.commit.reason
            else {}
        ),
        **(outcome.commit.info if outcome.commit else {}),
        **{f"needs.{name}": id for name, id in outcome.spec.needs.items()},
    }
    return {f"sweeper.{name}": value for name, value in tags.items()}


def _labels(sweep: Sweep) -> dict[str, tuple[str, dict[str, Any]]]:
    """Each trial's run name and axis values: those of its first point, or else what it is needed as."""
    labels: dict[str, tuple[str, dict[str, Any]]] = {}
    for point in sweep.points:
        labels.setdefault(point.trial, (label(point.params)[:200] or sweep.name, point.params))
    for spec in sweep.trials.values():
        for name, id in spec.needs.items():
            labels.setdefault(id, (f"{name} {id[:8]}", {}))
    return labels
