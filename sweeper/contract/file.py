"""Data files, which a trial's id knows by their content."""

import hashlib
import os
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field, SerializationInfo, ValidationInfo, model_serializer, model_validator

from sweeper.contract.config import Config, Hashing


class File(Config):
    """A config field for a data file: a path, relative to the search space, or `{url: ..., sha256: ...}`."""

    path: Path = Field(description="Where the file is, or will be once `run` has downloaded it.")
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    url: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _locate(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, str | Path):
            path = (Path((info.context or {}).get("folder", "")) / Path(given).expanduser()).resolve()
            if not path.is_file():
                raise ValueError(f"is not a file: there is none at {path}.")
            return {"path": path, "sha256": checksum(path)}
        if isinstance(given, dict) and "url" in given:
            return {"path": downloads() / str(given.get("sha256")), **given}
        return given

    @model_serializer
    def _dump(self, info: SerializationInfo) -> Any:
        if isinstance(info.context, Hashing):
            info.context.files.append(self)
            return self.sha256
        return {"url": self.url, "sha256": self.sha256} if self.url else str(self.path)


def downloads() -> Path:
    """The folder of downloaded files, each named by its checksum."""
    return Path(os.environ.get("SWEEPER_CACHE") or "~/.cache/sweeper").expanduser().resolve()


def checksum(path: Path) -> str:
    """The file's SHA-256, read again only when the file has changed."""
    stat = path.stat()
    return _checksum(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@cache
def _checksum(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
