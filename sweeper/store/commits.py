"""Files that count only once their manifest exists, and manifests that count together.

A writer first says in a journal what it is about to write. If it dies, that is either completed or removed.
"""

import hashlib
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from sweeper.contract.inputs import checksum
from sweeper.store.objects import DamagedError, Objects
from sweeper.store.records import Commit


class Journal(BaseModel):
    """What a writer is about to commit and withdraw."""

    manifests: dict[str, str] = {}  # as JSON, by path
    withdrawn: dict[str, list[str]] = {}  # the manifests that these replace, each with its files

    def commits(self) -> dict[str, Commit]:
        return {path: Commit.model_validate_json(text) for path, text in self.manifests.items()}


class Commits:
    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self.writer = "unknown"  # a driver's id, and after a hyphen that of its job
        self.check_files: Callable[[], None] = lambda: (
            None
        )  # raises if the files listed may not be all there were
        self._journal: Journal | None = None
        self._files: dict[str, bytes | Path] = {}

    @contextmanager
    def transaction(self) -> Iterator[Journal]:
        """Open a transaction: what is committed and withdrawn within it happens at its end, all of it or none."""
        if self._journal:
            yield self._journal
            return
        journal = self._journal = Journal()
        try:
            yield journal
            if journal.manifests or journal.withdrawn:
                self.check_files()
                path = f"journal/{self.writer}-{uuid.uuid4().hex}.json"
                self.objects.put(path, journal)
                for name, content in self._files.items():
                    self.objects.put(name, content)
                self._publish(journal, path)
        finally:
            self._journal = None
            self._files = {}

    def commit(self, path: str, manifest: Commit, files: Mapping[str, bytes | Path]) -> None:
        """Commit files with their manifest.

        They go under a prefix of their own, and the first manifest at a path wins.
        """
        digests = {
            name: checksum(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()
            for name, content in files.items()
        }
        manifest = manifest.model_copy(update={"prefix": f"files/{uuid.uuid4().hex}", "files": digests})
        with self.transaction() as journal:
            if path not in journal.manifests:
                journal.manifests[path] = manifest.model_dump_json()
                self._files |= dict(zip(paths(manifest).values(), files.values(), strict=True))

    def withdraw(self, path: str) -> None:
        """Remove a manifest and its files."""
        with self.transaction() as journal:
            try:
                if manifest := self.objects.get(path, Commit):
                    journal.withdrawn[path] = list(paths(manifest).values())
            except DamagedError:
                journal.withdrawn[path] = []

    def recover(self, dead: Callable[[str], bool]) -> None:
        """Complete or roll back what dead writers began.

        `dead` is asked with a name that starts as a writer's does.
        """
        for file in self.objects.unfinished_writes("journal"):
            if dead(file.name):
                file.unlink(missing_ok=True)
        for path in [f"journal/{name}" for name in self.objects.names("journal") if dead(name)]:
            self._recover_journal(path)

    def _recover_journal(self, path: str) -> None:
        """Publish a journal's manifests if all of their files were written, and else delete the files."""
        journal = Journal()
        with suppress(DamagedError):
            journal = self.objects.get(path, Journal) or journal
        commits = journal.commits()
        for manifest_path, commit in commits.items():
            self.objects.remove_partial_writes(manifest_path, *paths(commit).values())
        unpublished = [name for name, commit in commits.items() if not self._is_published(name, commit)]
        incomplete = [name for name in unpublished if not self._has_all_files(commits[name])]
        # A commit that has lost its files to an earlier manifest holds nothing back.
        can_complete = all(self._exists(name) for name in incomplete)
        discarded = incomplete if can_complete else unpublished
        for manifest_path in discarded:
            self._delete(paths(commits[manifest_path]).values())
            del journal.manifests[manifest_path]
        self._publish(journal if can_complete else Journal(), path)

    def read(self, manifest: Commit, name: str) -> bytes:
        """Read one of a manifest's files, and check its digest."""
        path = paths(manifest)[name]
        with suppress(FileNotFoundError):
            data = self.objects.read(path)
            if hashlib.sha256(data).hexdigest() == manifest.files[name]:
                return data
        raise self._damaged(path, manifest)

    def download(self, manifest: Commit, name: str, path: str, target: Path) -> None:
        """Copy one of a manifest's files from its `path` in the store to `target`, and check its digest."""

        def write(pieces: Iterator[bytes]) -> str:
            digest = hashlib.sha256()
            with target.open("wb") as file:
                for piece in pieces:
                    digest.update(piece)
                    file.write(piece)
            return digest.hexdigest()

        target.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            if self.objects.stream(path, write) == manifest.files[name]:
                return
        raise self._damaged(path, manifest)

    def _publish(self, journal: Journal, path: str) -> None:
        """Create a journal's manifests, delete what it withdraws, and then delete the journal at `path`."""
        for manifest_path, text in journal.manifests.items():
            if not self.objects.create(manifest_path, text.encode()):
                self._delete(paths(Commit.model_validate_json(text)).values())
        for manifest_path, files in journal.withdrawn.items():
            self._delete([manifest_path, *files])
        self.objects.delete(path)

    def _is_published(self, path: str, commit: Commit) -> bool:
        """Whether the manifest at this path is this commit's, and not another writer's."""
        with suppress(DamagedError):
            stored = self.objects.get(path, Commit)
            return stored is not None and stored.prefix == commit.prefix
        return False

    def _exists(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            return self.objects.read(path) is not None
        return False

    def _has_all_files(self, commit: Commit) -> bool:
        """Whether all of a commit's files exist. An object is there whole or not at all, so none is read."""
        with suppress(FileNotFoundError):
            return all(self.objects.stream(path, lambda _: True) for path in paths(commit).values())
        return False

    def _delete(self, names: Iterable[str]) -> None:
        for name in names:
            self.objects.delete(name)

    def _damaged(self, path: str, manifest: Commit) -> DamagedError:
        return DamagedError(f"{self.objects.location}/{path} is missing or damaged.", manifest.path)


def paths(manifest: Commit) -> dict[str, str]:
    """The path of each of a manifest's files.

    Object stores refuse some characters that a user's file name may have.
    """
    return {
        name: f"{manifest.prefix}-{number}-{re.sub(r'[^A-Za-z0-9._-]', '_', name)[-100:]}"
        for number, name in enumerate(manifest.files)
    }
