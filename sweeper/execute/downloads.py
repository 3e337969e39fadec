"""Fetching the data that a search space names, checked against its checksum."""

from collections.abc import Iterable

from sweeper.contract.errors import InputError
from sweeper.contract.file import File


def fetch(files: Iterable[File]) -> None:
    for file in files:
        import pooch

        try:
            pooch.retrieve(file.url, f"sha256:{file.sha256}", file.path.name, file.path.parent)
        except (OSError, ValueError) as error:
            raise InputError(
                f"{file.url} can't be downloaded: {error}\n"
                f"Fetch it another way, then give its path in the search space, or save it as {file.path}."
            ) from None
