"""Where MLflow's data is, and how a person opens it."""

import os
import shlex
from pathlib import Path
from urllib.parse import urlsplit


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{Path('mlflow.db').resolve()}"


def how_to_open() -> str:
    """A command or an address, with no password in it."""
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        return "mlflow ui"
    uri = urlsplit(tracking_uri())
    if uri.scheme in ("http", "https"):
        return uri._replace(netloc=uri.netloc.rpartition("@")[2], query="").geturl()
    shown = shlex.quote(tracking_uri()) if uri.scheme == "sqlite" else '"$MLFLOW_TRACKING_URI"'
    return f"mlflow ui --backend-store-uri {shown}"


def without_secrets(text: str) -> str:
    password = urlsplit(tracking_uri()).password
    return text.replace(password, "***") if password else text
