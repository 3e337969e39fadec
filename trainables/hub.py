"""Hugging Face models and tokenizers as inputs, known by their commit."""

import json
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, ValidationInfo, model_validator

import sweeper

TOKENIZER_FILES = ["tokenizer.json"]
WEIGHTS = {"model.safetensors": "*.safetensors", "pytorch_model.bin": "pytorch_model*.bin"}  # by preference


class Tokenizer(sweeper.Input):
    """A tokenizer on the hub, or in a folder."""

    name: str = Field(description="Its name on the hub, or a folder, relative to the search space.")
    revision: str = Field(
        "main", coerce_numbers_to_str=True, description="A branch, tag or commit; in a folder, a subfolder."
    )
    _local: sweeper.File | None = None
    _cached: Path | None = None
    has_weights: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _locate(self, info: ValidationInfo) -> Self:
        """Find the files on the disk alone, so that a revision in the hub's cache stays at its commit there."""
        if not find_spec("transformers"):
            raise sweeper.InputError(
                "The language tasks need an extra. In sweeper's folder, run: pip install '.[language]'"
            )
        if self._local:
            return self
        folder = self.resolve(self.name, info)
        if folder.is_dir():
            revision_folder = folder / self.revision
            if self.revision == "main" and not revision_folder.is_dir():
                revision_folder = folder
            if not self._is_complete(revision_folder):
                required = "tokenizer.json"
                if self.has_weights:
                    required += ", config.json or the weights"
                raise ValueError(f"is not whole: {revision_folder} lacks {required}.")
            self._local = sweeper.File.model_validate(revision_folder.resolve())
        elif re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", self.name):
            from huggingface_hub import try_to_load_from_cache

            cached_file = try_to_load_from_cache(self.name, TOKENIZER_FILES[0], revision=self.revision)
            if isinstance(cached_file, str) and self._is_complete(Path(cached_file).parent):
                self._cached = Path(cached_file).parent
        else:
            raise sweeper.FieldError("name", "is neither a folder nor a name on the hub.")
        return self

    def _is_complete(self, folder: Path) -> bool:
        """Whether a folder has all the files that are needed. A download that was cut off lacks some."""
        if not all((folder / name).exists() for name in TOKENIZER_FILES):
            return False
        if not self.has_weights:
            return True
        return (folder / "config.json").exists() and any(_has_weights(folder, name) for name in WEIGHTS)

    @property
    def folder(self) -> Path:
        folder = self._local.path if self._local else self._cached
        if folder is None:
            raise sweeper.InputError(f"{self.name} is not downloaded.")
        return folder

    def fingerprint(self) -> str | None:
        if self._local:
            return self._local.fingerprint()
        return self._cached.name if self._cached else None

    def wanted(self) -> dict[str, str] | None:
        return None if self.fingerprint() else {"name": self.name, "revision": self.revision}

    def files(self) -> list[sweeper.File]:
        return [self._local] if self._local else []

    def prepare(self) -> None:
        if self._cached and not self._is_complete(self._cached):
            self._cached = self._download(self._cached.name)

    def fetch(self) -> None:
        self._download(self.revision)

    def _download(self, revision: str) -> Path:
        from huggingface_hub import list_repo_files, snapshot_download

        try:
            patterns = list(TOKENIZER_FILES)
            if self.has_weights:
                files = list_repo_files(self.name, revision=revision)
                patterns.append("*.json")
                for name, glob in WEIGHTS.items():
                    if name in files or f"{name}.index.json" in files:
                        patterns.append(glob)
                        break
            folder = Path(snapshot_download(self.name, revision=revision, allow_patterns=patterns))
            reason = (
                None if self._is_complete(folder) else "it lacks a tokenizer.json, a config.json or weights"
            )
        except Exception as error:  # the hub's own errors, and those of whichever HTTP client it has
            first_line = "".join(str(error).strip().splitlines()[:1])
            reason = f"{type(error).__name__}: {first_line}"
        if reason:
            raise sweeper.InputError(
                f"{self.name} at {self.revision} can't be downloaded ({reason}).\n"
                "Check its name and revision on huggingface.co, or give a folder that holds it as its name."
            )
        return folder

    def load_tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(self.folder / TOKENIZER_FILES[0]))


def _has_weights(folder: Path, name: str) -> bool:
    """Whether a folder has the weights' file of this name, or all the shards that its index lists."""
    index = folder / f"{name}.index.json"
    shards = json.loads(index.read_text())["weight_map"].values() if index.exists() else [name]
    return all((folder / shard).exists() for shard in shards)


class LanguageModel(Tokenizer):
    """A causal language model with its tokenizer, on the hub or in a folder."""

    has_weights: ClassVar[bool] = True
