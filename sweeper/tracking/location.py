"""Where MLflow's data is, and how a person opens it."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from sweeper.contract.secrets import QUIET

PORT = 5000  # as a plain `mlflow ui` has


def configure_environment() -> None:
    """Turn off MLflow's telemetry, printing and retries. Call it before MLflow is imported.

    With its own retries, a server that is down would cost minutes.
    """
    os.environ.update(QUIET)
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(Path("mlflow.db").resolve())


def sqlite_uri(path: Path) -> str:
    """The URI of a SQLite database.

    SQLAlchemy's versions disagree on escapes, so a path that would need one is given from the current folder.
    """
    needs_escape = "?" in str(path) or "%" in str(path)
    return f"sqlite:///{os.path.relpath(path) if needs_escape else path}"


def is_served() -> bool:
    """Whether MLflow is reached through a server, and not as a database."""
    return urlsplit(tracking_uri()).scheme in ("http", "https")


def address(port: int = PORT) -> str:
    """Where a browser finds MLflow, with no password in it."""
    if not is_served():
        return f"http://127.0.0.1:{port}"
    uri = urlsplit(tracking_uri())
    host = uri.netloc.rpartition("@")[2]
    return uri._replace(netloc=host, query="").geturl().rstrip("/")
