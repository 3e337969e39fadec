"""A new SQLite database for MLflow, made whole or not at all.

MLflow builds one by two seconds of migrations. Cut off, or run twice at once, they leave it unusable for good.
"""

import fcntl
import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import mlflow
from sqlalchemy import make_url

from sweeper.contract.inputs import cache_folder
from sweeper.host import scratch
from sweeper.tracking.location import sqlite_uri


def create(uri: str) -> None:
    """Create MLflow's tables in a SQLite database that has none. Any other database is left alone."""
    if not uri.startswith("sqlite:///"):
        return
    name = make_url(uri).database
    if not name:
        return
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    folder = os.open(Path(name).parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        with closing(sqlite3.connect(name)) as target, closing(sqlite3.connect(":memory:")) as empty:
            if not target.execute("SELECT 1 FROM sqlite_master").fetchone():
                empty.executescript(_schema())
                empty.backup(target)  # in one transaction
    finally:
        os.close(folder)


def _schema() -> str:
    """MLflow's schema as SQL. It is the same for every database of one MLflow version, so it is cached."""
    cached = cache_folder() / f"mlflow-{mlflow.__version__}.sql"
    with suppress(OSError):
        if (text := cached.read_text()).endswith("COMMIT;"):
            return text
    with scratch.folder() as folder:
        mlflow.MlflowClient(sqlite_uri(folder / "new.db")).search_experiments()
        with closing(sqlite3.connect(folder / "new.db")) as connection:
            # The default experiment holds this folder's path. MLflow creates it again.
            connection.execute("DELETE FROM experiments")
            text = "\n".join(connection.iterdump())
    with suppress(OSError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        cached.write_text(text)
    return text
