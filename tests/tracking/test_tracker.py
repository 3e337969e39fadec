import socket

from sweeper.tracking.location import address
from sweeper.tracking.tracker import Tracker
from tests.support import counter_space


def track(plan):
    warnings = []
    with plan.store.lease(plan.sweep.name) as lease:
        Tracker(plan.store, plan.sweep, lease, warnings.append).close()
    return warnings


def shown(project, name="counting"):
    """Each run's status and every point, by run name."""
    client = project.mlflow()
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    assert len({run.info.run_name for run in runs}) == len(runs)
    history = lambda run, key: sorted(
        (m.step, m.value) for m in client.get_metric_history(run.info.run_id, key)
    )
    return {r.info.run_name: (r.info.status, {key: history(r, key) for key in r.data.metrics}) for r in runs}


def test_mlflow_follows_the_store_through_repeats_cuts_and_new_thresholds(project, monkeypatch):
    from mlflow import MlflowClient

    space = counter_space(
        project, "config: {steps: 2500}\nsweep: {rate: [1]}\nplateau: {metric: loss, above: 5.5}"
    )
    plan = project.train(space).plan
    loss = [(step, step) for step in range(1, 2501)]
    whole = {"rate=1": ("FINISHED", {"loss": loss, "plateau_steps": [(0, 6)], "plateau_censored": [(0, 0)]})}

    real, calls = MlflowClient.log_batch, []

    def cut_off(*arguments, **options):
        real(*arguments, **options)
        calls.append(1)
        if len(calls) == 2:
            raise ConnectionError("after the first thousand points were written")

    monkeypatch.setattr(MlflowClient, "log_batch", cut_off)
    assert "MLflow is behind" in track(plan)[-1]
    assert 0 < len(shown(project)["rate=1"][1]["loss"]) < 2000
    assert track(plan) == []
    assert shown(project) == whole
    written = len(calls)
    assert track(plan) == [] and len(calls) == written

    track(project.plan(space, "name=second"))
    assert shown(project, "second") == whole

    track(project.plan(space, "plateau.above=9999"))
    censored = {"loss": loss, "plateau_steps": [(0, 2500)], "plateau_censored": [(0, 1)]}
    assert shown(project) == {"rate=1": ("FINISHED", censored)}


def test_failed_and_diverged_trials_are_marked(project):
    track(project.train(counter_space(project, "sweep: {fault: [raise, diverge]}")).plan)
    client = project.mlflow()
    runs = client.search_runs([client.get_experiment_by_name("counting").experiment_id])
    assert {run.info.status for run in runs} == {"FAILED"}
    tags = {run.data.tags["sweeper.status"]: run.data.tags for run in runs}
    assert set(tags) == {"failed", "diverged"} and "as asked" in tags["failed"]["sweeper.error"]


def test_a_server_that_is_down_costs_a_warning_that_holds_no_password(project, monkeypatch):
    plan = project.train(counter_space(project)).plan
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{unanswered.getsockname()[1]}"
        )
        warnings = track(plan)
    assert "MLflow is behind" in warnings[-1]
    assert "hunter2" not in " ".join([*warnings, address()])
