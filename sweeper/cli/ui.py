"""`sweeper ui`: MLflow on this machine alone, opened at a sweep's runs."""

import webbrowser
from contextlib import suppress

from sweeper import api
from sweeper.driver.publish import update_mlflow
from sweeper.store.records import Links
from sweeper.terminal.progress import say
from sweeper.tracking import location, server


def serve(name: str | None, port: int, browse: bool) -> None:
    """Bring MLflow up to date, and serve it until Ctrl-C, unless it is a server already."""
    page = location.address(port)
    for results in map(api.read_results, [name] if name else api.sweeps()):
        update_mlflow(results)
        if name and (links := results.store.sweeps.find(Links, name)):
            trials = [point.trial for point in results.sweep.points]
            page = links.model_copy(update={"base": page}).comparison(trials)

    if location.is_served():
        _show(page, browse)
        return
    say("Starting MLflow.")
    with suppress(KeyboardInterrupt), server.serve(port) as process:
        _show(page, browse)
        say("Ctrl-C stops it.")
        process.wait()


def _show(page: str, browse: bool) -> None:
    print(page, flush=True)
    if browse:
        webbrowser.open(page)
