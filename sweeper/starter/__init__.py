"""What `sweeper init` writes."""

import shutil
from pathlib import Path

from sweeper.contract.errors import InputError

FILES = ("sine.py", "sine.yaml")


def write(folder: Path) -> Path:
    """Copy the starter's files into a folder, and return the search space's path. It overwrites nothing."""
    if existing := [folder / name for name in FILES if (folder / name).exists()]:
        raise InputError(f"{existing[0]} is there already. Give another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in FILES:
            shutil.copyfile(Path(__file__).with_name(name), folder / name)
    except OSError as error:
        raise InputError(f"{folder} can't be written to: {error.strerror}.") from None
    return folder / FILES[-1]
