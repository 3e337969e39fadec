"""Keeping secrets out of all that is printed or stored, and libraries from calling home."""

import os
import re
from typing import Any, TextIO
from urllib.parse import unquote

SECRET_NAME = re.compile("TOKEN|SECRET|PASSWORD|_KEY$", re.IGNORECASE)
URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^@\s]+)@")
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
MIN_SECRET_LENGTH = 6  # anything shorter would blank ordinary words


def scrub(text: str) -> str:
    """Blank the values of the environment's secrets, and every URL's password."""
    secrets = {value for name, value in os.environ.items() if SECRET_NAME.search(name)}
    for password in URL_PASSWORD.findall(" ".join([*os.environ.values(), text])):
        secrets |= {password, unquote(password)}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= MIN_SECRET_LENGTH:  # noqa: SIM108
            text = text.replace(secret, "***")
        else:
            text = text.replace(f":{secret}@", ":***@")
    return text


class ScrubbedStream:
    """A text stream whose writes are scrubbed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(scrub(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
