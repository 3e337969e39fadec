"""Files that are committed together, on anything that can create an object if it is absent."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

from obstore.exceptions import AlreadyExistsError
from obstore.store import LocalStore, MemoryStore, ObjectStore, from_url
from pydantic import ValidationError

from sweeper.contract.errors import InputError
from sweeper.contract.inputs import checksum
from sweeper.store.records import Commit, Record

R = TypeVar("R", bound=Record)
RETRIES: Any = {"max_retries": 8, "retry_timeout": timedelta(seconds=60)}


class DamagedError(InputError):
    """A stored file is missing, or is not what its manifest says."""


class Objects:
    def __init__(self, location: str, create: bool) -> None:
        self.location = location
        self._store: ObjectStore
        if "://" in location:
            _check_credentials(location)
            self._store = from_url(location, retry_config=RETRIES)
        elif create or Path(location).exists():
            self._store = LocalStore(location, mkdir=True)
        else:
            self._store = MemoryStore()

    def names(self, folder: str) -> list[str]:
        """The paths of all that is under `folder`, relative to it."""
        return [item["path"][len(folder) + 1 :] for page in self._store.list(folder) for item in page]

    def get(self, path: str, kind: type[R]) -> R | None:
        try:
            return kind.model_validate_json(self._store.get(path).bytes().to_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise DamagedError(f"{self.location}/{path} is damaged. Delete it, and run again.") from None

    def put(self, path: str, record: Record) -> None:
        self._store.put(path, record.model_dump_json().encode())

    def create(self, path: str, record: Record) -> bool:
        """False if it exists."""
        try:
            self._store.put(path, record.model_dump_json().encode(), mode="create")
        except AlreadyExistsError:
            return False
        return True

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._store.delete(path)

    def commit(self, path: str, manifest: Commit, files: Mapping[str, bytes | Path]) -> None:
        """Write the files under a prefix of their own, then the manifest. The first manifest wins."""
        manifest = manifest.model_copy(update={"prefix": f"files/{uuid.uuid4().hex}", "files": {}})
        for number, (name, content) in enumerate(files.items()):
            digest = checksum(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()
            manifest.files[name] = digest
            self._store.put(_object(manifest, number, name), content)
        if not self.create(path, manifest):
            self._delete_files(manifest)

    def withdraw(self, path: str) -> None:
        """Delete a manifest, then its files."""
        manifest = None
        with suppress(DamagedError):
            manifest = self.get(path, Commit)
        self.delete(path)
        if manifest:
            self._delete_files(manifest)

    def read(self, manifest: Commit, name: str) -> bytes:
        return b"".join(self._checked(manifest, name))

    def download(self, manifest: Commit, name: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            file.writelines(self._checked(manifest, name))

    def _checked(self, manifest: Commit, name: str) -> Iterator[bytes]:
        path, digest = _object(manifest, list(manifest.files).index(name), name), hashlib.sha256()
        with suppress(FileNotFoundError):
            for piece in self._store.get(path).stream():
                digest.update(piece)
                yield bytes(piece)
            if digest.hexdigest() == manifest.files[name]:
                return
        raise DamagedError(f"{self.location}/{path} is missing or damaged.")

    def _delete_files(self, manifest: Commit) -> None:
        for number, name in enumerate(manifest.files):
            self.delete(_object(manifest, number, name))


def _check_credentials(location: str) -> None:
    """With no keys, a cloud's client asks the machine's metadata address for some. That must be chosen."""
    keys: tuple[str, ...] = (
        ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE") if location.startswith("s3") else ()
    )
    keys += ("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_APPLICATION_CREDENTIALS") if location.startswith("gs") else ()
    if not location.startswith("file") and not any(map(os.environ.get, (*keys, "SWEEPER_MACHINE_ROLE"))):
        given = f"Set {' or '.join(keys)}, or" if keys else "Set"
        raise ValueError(
            f"it has no keys. {given} SWEEPER_MACHINE_ROLE=1 to use this cloud machine's own role."
        )


def _object(manifest: Commit, number: int, name: str) -> str:
    """Object stores refuse some characters that a user's file name may have. The manifest keeps them."""
    return f"{manifest.prefix}-{number}-{re.sub(r'[^A-Za-z0-9._-]', '_', name)[-100:]}"
