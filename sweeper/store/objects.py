"""Objects by path, on anything that can create one if it is absent. It waits out a service that is failing."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

from obstore.exceptions import AlreadyExistsError, BaseError, GenericError
from obstore.store import LocalStore, MemoryStore, ObjectStore, from_url
from pydantic import BaseModel, ValidationError

from sweeper.contract.errors import InputError, RunError
from sweeper.host import signals
from sweeper.store.records import Commit

R = TypeVar("R", bound=BaseModel)
T = TypeVar("T")
RETRY_TIMEOUT_SECONDS = 600
QUICK_RETRIES: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=2)}  # no signal can end these


class DamagedError(InputError):
    """A stored file is missing, or is not what its manifest says."""

    def __init__(self, message: str, manifest: str = "") -> None:
        if manifest not in ("", "format.json"):
            message += " `sweeper run` makes it again."
        super().__init__(message)
        self.manifest = manifest  # its path


class Objects:
    def __init__(self, location: str, create: bool) -> None:
        self.location = location
        self.patient = False  # until it has answered once, since its address may be wrong
        self.folder = None if "://" in location else Path(location)
        self._store: ObjectStore
        if not self.folder:
            _check_credentials(location)
            self._store = from_url(location, retry_config=QUICK_RETRIES)
        elif create or self.folder.exists():
            self._store = LocalStore(location, mkdir=True)
        else:
            self._store = MemoryStore()

    def sizes(self, folder: str) -> dict[str, int]:
        """The bytes of all that is under `folder`, by its path from there."""
        pages = self._with_retries(lambda: list(self._store.list(folder, chunk_size=1000)))
        return {item["path"][len(folder) + 1 :]: item["size"] for page in pages for item in page}

    def names(self, folder: str) -> list[str]:
        """The paths of all that is under `folder`, from there. A disk is asked directly, which is far quicker."""
        if not self.folder:
            return sorted(self.sizes(folder))
        top = os.path.join(self.folder, folder, "")  # noqa: PTH118
        paths = []
        for directory, _, files in os.walk(top):
            paths += [f"{directory[len(top) :]}/{file}".lstrip("/") for file in files]
        # Unfinished writes have a # in their names, and a file manager leaves hidden files such as .DS_Store.
        return sorted(path for path in paths if "#" not in path and "/." not in f"/{path}")

    def read(self, path: str) -> bytes:
        if self.folder:
            with open(f"{self.location}/{path}", "rb", buffering=0) as file:  # noqa: PTH123
                return file.read()
        return self._with_retries(lambda: self._store.get(path).bytes().to_bytes())

    def stream(self, path: str, consume: Callable[[Iterator[bytes]], T]) -> T:
        """Pass an object's chunks to `consume`, and return its result.

        It starts over if the connection is lost.
        """
        return self._with_retries(lambda: consume(map(bytes, self._store.get(path).stream())))

    def get(self, path: str, kind: type[R]) -> R | None:
        """Read a record. None if it is absent."""
        try:
            record = kind.model_validate_json(self.read(path))
        except FileNotFoundError:
            return None
        except ValidationError:
            raise DamagedError(f"{self.location}/{path} is damaged.", path) from None
        if isinstance(record, Commit):
            record.path = path
        return record

    def put(self, path: str, content: BaseModel | bytes | Path) -> None:
        data = content.model_dump_json().encode() if isinstance(content, BaseModel) else content
        self._with_retries(lambda: self._store.put(path, data))

    def create(self, path: str, content: BaseModel | bytes) -> bool:
        """Create an object if it is absent, and return False if it exists with other content.

        The content is compared because a first try may have got through with its answer lost.
        """
        data = content.model_dump_json().encode() if isinstance(content, BaseModel) else content
        try:
            self._with_retries(lambda: self._store.put(path, data, mode="create"))
        except AlreadyExistsError:
            with suppress(FileNotFoundError):
                return self.read(path) == data
            return False
        return True

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._with_retries(lambda: self._store.delete(path))

    def unfinished_writes(self, folder: str = "") -> list[Path]:
        """The files that killed writers have left.

        On a disk, a file is written as NAME#N and then renamed.
        """
        if not self.folder:
            return []
        return [
            path for path in (self.folder / folder).rglob("*#*") if path.name.rpartition("#")[2].isdigit()
        ]

    def remove_partial_writes(self, *paths: str) -> None:
        """Remove what a dead writer has left of these."""
        if not self.folder:
            return
        for path in paths:
            Path(f"{self.location}/{path}#1").unlink(missing_ok=True)

    def _with_retries(self, action: Callable[[], T]) -> T:
        """Call `action`, and retry it with backoff while a remote store has transient errors."""
        began = time.monotonic()
        pause = 0.2
        while True:
            try:
                return action()
            except (FileNotFoundError, AlreadyExistsError):
                raise
            except (BaseError, OSError) as error:
                transient = (
                    self.patient and not self.folder and isinstance(error, GenericError | ConnectionError)
                )
                if (
                    not transient
                    or signals.stop_requested()
                    or time.monotonic() > began + RETRY_TIMEOUT_SECONDS
                ):
                    reason = str(error).strip().splitlines()[0]
                    raise RunError(f"The store {self.location} has failed: {reason}") from None
            pause = min(2 * pause, 2)
            time.sleep(pause)


def _check_credentials(location: str) -> None:
    """Refuse a cloud store that has no keys, unless the user has chosen the machine's own role.

    With no keys, a cloud's client asks the machine's metadata address for some.
    """
    keys: tuple[str, ...] = ()
    if location.startswith("s3"):
        keys = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE")
    elif location.startswith("gs"):
        keys = ("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_APPLICATION_CREDENTIALS")
    if not location.startswith("file") and not any(map(os.environ.get, (*keys, "SWEEPER_MACHINE_ROLE"))):
        advice = f"Set {' or '.join(keys)}, or" if keys else "Set"
        raise ValueError(
            f"it has no keys. {advice} SWEEPER_MACHINE_ROLE=1 to use this cloud machine's own role."
        )
