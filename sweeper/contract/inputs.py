"""Data that a trial reads. Its id knows the data by content, and not by where it lies."""

import hashlib
import os
from abc import abstractmethod
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import (
    Field,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from sweeper.contract.config import Config, Hashing
from sweeper.contract.errors import InputError


class Input(Config):
    """A config field that stands for data. Validating it looks at the disk at most, and never downloads."""

    @abstractmethod
    def fingerprint(self) -> str | None:
        """What enters the id. None if that can't be known until the data is fetched."""

    @abstractmethod
    def wanted(self) -> dict[str, str] | None:
        """What `run` would have to download, for `plan` to show. None if it is here."""

    @abstractmethod
    def fetch(self) -> None:
        """Download it, or raise `InputError` with another way to get it."""

    def files(self) -> list["File"]:
        """The files that it rests on, which the engine checks, and brings to each node."""
        return []

    def prepare(self) -> None:
        """On a worker: get whatever else this node lacks."""

    @staticmethod
    def resolve(path: str | Path, info: ValidationInfo) -> Path:
        """Make a path absolute: from the search space, or, if it was given with `--set`, from the current folder."""
        context = info.context or {}
        folder = "" if path in context.get("typed", ()) else context.get("folder", "")
        return (Path(folder) / Path(path).expanduser()).resolve()

    def written(self, fields: dict[str, Any]) -> Any:
        """The input as a search space would give it."""
        return fields

    @model_serializer(mode="wrap")
    def _dump(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        if isinstance(info.context, Hashing):
            info.context.inputs.append(self)
            return self.fingerprint() or self.wanted()
        return self.written(dump(self))


class File(Input):
    """A file or a folder: a path, relative to the search space, or `{url: ..., sha256: ...}`."""

    path: Path = Field(description="Where it is, or will be once `run` has downloaded it.")
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    url: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _locate(cls, value: Any, info: ValidationInfo) -> Any:
        """Fill in the checksum of a path, or the path at which a URL's download is cached."""
        if isinstance(value, str | Path):
            path = cls.resolve(value, info)
            if not value or not path.exists():
                raise ValueError(f"is not a file: there is none at {path}.")
            return {"path": path, "sha256": checksum(path)}
        if isinstance(value, dict) and "url" in value:
            return {**value, "path": cache_folder() / str(value.get("sha256"))}
        return value

    def fingerprint(self) -> str:
        return self.sha256

    def wanted(self) -> dict[str, str] | None:
        if self.url and not self.is_here():
            return {"url": self.url, "sha256": self.sha256}
        return None

    def fetch(self) -> None:
        import pooch

        try:
            pooch.retrieve(self.url, f"sha256:{self.sha256}", self.path.name, self.path.parent)
        except (OSError, ValueError) as error:
            reason = "what came has another sha256" if "SHA256" in str(error) else str(error)[:200]
            raise InputError(
                f"{self.url} can't be downloaded: {reason}.\n"
                f"Fetch it another way, then give its path in the search space, or save it as {self.path}."
            ) from None

    def files(self) -> list["File"]:
        return [self]

    def is_here(self) -> bool:
        """Whether it is on this machine, with the right content."""
        return self.path.exists() and checksum(self.path) == self.sha256

    def contents(self) -> dict[Path, Path]:
        """Its files, by their relative path.

        Hidden ones are left out: they are in no checksum, and may hold secrets.
        """
        inside = {path.relative_to(self.path): path for path in (self.path, *sorted(self.path.rglob("*")))}
        return {
            relative: path
            for relative, path in inside.items()
            if path.is_file() and not any(part.startswith(".") for part in relative.parts)
        }

    def move_to(self, path: Path) -> None:
        """Point it at a worker's copy, which lies elsewhere. The content, and so the id, is the same."""
        vars(self)["path"] = path

    def written(self, fields: dict[str, Any]) -> Any:
        return {"url": self.url, "sha256": self.sha256} if self.url else str(self.path)


def cache_folder() -> Path:
    return Path(os.environ.get("SWEEPER_CACHE") or "~/.cache/sweeper").expanduser().resolve()


def checksum(path: Path) -> str:
    """A file's SHA-256, read again only when it has changed. A folder's leaves out hidden files."""
    if path.is_dir():
        inside = sorted(
            (item.name, checksum(item)) for item in path.iterdir() if not item.name.startswith(".")
        )
        return hashlib.sha256(repr(inside).encode()).hexdigest()
    stat = path.stat()
    return _checksum(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@cache
def _checksum(path: Path, *_version: int) -> str:
    """A file's SHA-256. `_version` is only there to key the cache."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
