"""Bringing a trial's MLflow run into line with the store. It can be cut off and repeated at any moment."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from sweeper.analysis.outcome import Outcome
from sweeper.analysis.results import Results
from sweeper.analysis.samples import label, text
from sweeper.contract.dotted import flatten
from sweeper.planning.identity import digest
from sweeper.store.records import Links, Result, Sweep
from sweeper.tracking.location import configure_environment

configure_environment()

from mlflow import MlflowClient  # noqa: E402
from mlflow.entities import Metric, Param, Run, RunTag  # noqa: E402

from sweeper.tracking import database  # noqa: E402

STATUS = {
    "done": "FINISHED",
    "stopped": "FINISHED",
    "running": "RUNNING",
    "pending": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}
# MLflow's limits
MAX_BATCH_SIZE = 1000  # params, metrics and tags together
MAX_PARAMS_OR_TAGS = 100  # in one batch
MAX_VALUE_LENGTH = 6000

Logged = dict[tuple[str, int], float | None]  # by metric and step


@dataclass
class _Run:
    """What is known of a trial's MLflow run."""

    id: str
    params: dict[str, str] = field(default_factory=dict)
    state: str = ""  # a digest of what it showed when it was last whole
    status: str = "RUNNING"
    metrics: list[str] = field(default_factory=list)
    logged: Logged | None = None  # read from MLflow when first needed


def check_connection(uri: str) -> None:
    """Raise an error unless MLflow answers at this URI."""
    MlflowClient(uri).search_experiments(max_results=1)


class View:
    """A sweep's MLflow experiment, with a run for each trial."""

    def __init__(self, uri: str, sweep: Sweep) -> None:
        logging.getLogger("mlflow").setLevel(logging.CRITICAL)
        database.create(uri)
        client = MlflowClient(uri)
        self._client = client
        self._sweep = sweep
        self._labels = _labels(sweep)
        experiment = client.get_experiment_by_name(sweep.name)
        if experiment and experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        note = {"mlflow.note.content": sweep.description, "mlflow.experimentKind": "custom_model_development"}
        self._experiment = (
            experiment.experiment_id if experiment else client.create_experiment(sweep.name, tags=note)
        )
        self._runs: dict[str, _Run] = {}
        for run in self._search():
            if (trial := run.data.tags.get("sweeper.trial")) in self._runs:
                client.delete_run(run.info.run_id)  # two drivers both made one
            elif trial:
                state = run.data.tags.get("sweeper.state", "")
                self._runs[trial] = _Run(
                    run.info.run_id, run.data.params, state, run.info.status, list(run.data.metrics)
                )

    def _search(self) -> Iterator[Run]:
        token = None
        while True:
            page = self._client.search_runs([self._experiment], order_by=["start_time ASC"], page_token=token)
            yield from page
            if not (token := page.token):
                return

    def sync(self, trial: str, results: Results) -> None:
        """Create or update a trial's run so that it shows what the store has."""
        outcome = results.outcome(trial)
        run = self._runs.get(trial)
        if outcome.status == "pending" and not run:
            return
        if trial not in self._labels:
            self._sweep = results.sweep
            self._labels = _labels(results.sweep)
        name, axes = self._labels[trial]
        params = _params(outcome, axes)
        tags = _tags(outcome, results.warnings(trial)) | {"mlflow.runName": name}
        links = self.links(outcome.spec.needs.values())
        needs = ((need, links.run(id)) for need, id in outcome.spec.needs.items())
        tags["mlflow.note.content"] = " ".join(f"Needs [{need}]({link})." for need, link in needs if link)
        state = digest([params, tags, outcome.summary, outcome.commit and outcome.commit.prefix])
        status = STATUS[outcome.status]
        if run and (run.state, run.status) == (state, status):
            return
        metrics = {(metric.key, metric.step): metric for metric in _metrics(outcome)}
        if run and self._contradicts(run, params, metrics, outcome.ended):
            self._client.delete_run(run.id)
            run = None
        tags = {key: value[:MAX_VALUE_LENGTH] for key, value in tags.items()} | {"sweeper.state": state}
        if not run:
            start = min((metric.timestamp for metric in metrics.values()), default=None)
            created = self._client.create_run(self._experiment, start, tags | {"sweeper.trial": trial}, name)
            run = _Run(created.info.run_id, logged={})
            tags = {}  # they are logged already, and until the run's status is set, no state counts
            self._runs[trial] = run
        logged = self._logged(run)
        new_points = {point: metric for point, metric in metrics.items() if point not in logged}
        new_params = [Param(key, value) for key, value in params.items() if key not in run.params]
        self._log(run.id, new_params, list(new_points.values()), tags)
        if status != run.status:
            if outcome.status == "running":
                self._client.update_run(run.id, status)
            else:
                self._client.set_terminated(run.id, status, _end_time(outcome))
        run.params = params
        run.state = state
        run.status = status
        run.metrics = list({*run.metrics, *(key for key, _ in metrics)})
        if outcome.status == "running":
            run.logged = logged | {point: _comparable(metric) for point, metric in new_points.items()}
        else:
            run.logged = None

    def is_behind(self, trial: str) -> bool:
        """Whether MLflow lacks this trial's run, or shows it as running."""
        return trial not in self._runs or self._runs[trial].status == "RUNNING"

    def abandon(self, trial: str) -> None:
        """Mark a trial's run as killed, if it has one."""
        if run := self._runs.get(trial):
            self._client.set_terminated(run.id, "KILLED")
            run.status = "KILLED"

    def _contradicts(
        self, run: _Run, params: dict[str, str], metrics: dict[tuple[str, int], Metric], ended: bool
    ) -> bool:
        """Whether a run holds a param or a point that the store does not.

        MLflow can't change or remove one.
        """
        if any(params.get(key, value) != value for key, value in run.params.items()):
            return True
        for point, value in self._logged(run).items():
            if point in metrics:
                if _comparable(metrics[point]) != value:
                    return True
            elif ended:  # until then, a trial that is repeating steps may yet reach the point
                return True
        return False

    def _log(self, run: str, params: list[Param], metrics: list[Metric], tags: dict[str, str]) -> None:
        """Log in as few calls as MLflow's limits allow.

        The tags come last, as they say that the rest is there.
        """
        param_batches = _batches(params, MAX_PARAMS_OR_TAGS)
        metric_batches = _batches(metrics, MAX_BATCH_SIZE - 2 * MAX_PARAMS_OR_TAGS)
        tag_batches = _batches([RunTag(key, value) for key, value in tags.items()], MAX_PARAMS_OR_TAGS)
        # Paired off from the end, so that the last call has the last batch of each.
        calls = list(zip_longest(param_batches[::-1], metric_batches[::-1], tag_batches[::-1], fillvalue=()))
        for param_batch, metric_batch, tag_batch in reversed(calls):
            self._client.log_batch(run, metric_batch, param_batch, tag_batch, synchronous=True)

    def links(self, trials: Iterable[str], base: str = "", writer: str = "") -> Links:
        runs = {trial: self._runs[trial].id for trial in trials if trial in self._runs}
        return Links(base=base, experiment=self._experiment, runs=runs, writer=writer)

    def attach(self, folder: Path, files: Iterable[Path], state: str) -> None:
        """Log the report's files to the first point's run, since only runs hold files and each run is a trial."""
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
        """The points that MLflow has for a run."""
        if run.logged is None:
            histories = (self._client.get_metric_history(run.id, name) for name in run.metrics)
            run.logged = {
                (metric.key, metric.step): _comparable(metric) for history in histories for metric in history
            }
        return run.logged


def _batches(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _comparable(metric: Metric) -> float | None:
    """A point's value, or None if it is not finite: MLflow stores infinity as the largest float."""
    return metric.value if abs(metric.value) < 1e308 else None


def _end_time(outcome: Outcome) -> int | None:
    return outcome.commit.time if outcome.commit else None


def _metrics(outcome: Outcome) -> Iterator[Metric]:
    for name, curve in outcome.curves.items():
        for step, value, time in zip(curve.steps, curve.values, curve.times, strict=True):
            yield Metric(name, value, time, step)
    for name, figure in outcome.summary.items():
        yield Metric(name, float(figure), _end_time(outcome) or 0, 0)


def _params(outcome: Outcome, axes: dict[str, Any]) -> dict[str, str]:
    """A run's params: the trial's facts, axis values and config, under names that MLflow accepts."""
    params = {}
    for values in (outcome.spec.facts, axes, outcome.spec.config):
        for key, value in flatten(values):
            name = re.sub(r"[^\w .-]", "_", key)[:250]
            params[name] = text(value)[:MAX_VALUE_LENGTH]
    return params


def _tags(outcome: Outcome, warnings: list[str]) -> dict[str, str]:
    tags = {
        "status": outcome.status,
        "trainable": outcome.spec.trainable,
        "warnings": " ".join(warnings),
        "error": outcome.failure.error if outcome.failure else "",
    }
    if isinstance(outcome.commit, Result) and outcome.commit.reason:
        tags["stopped"] = outcome.commit.reason
    if outcome.commit:
        tags |= outcome.commit.info
    tags |= {f"needs.{name}": id for name, id in outcome.spec.needs.items()}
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
