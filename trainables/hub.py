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
        """Looks only at the disk, so a revision that is in the hub's cache stays at its commit there."""
        if not find_spec("transformers"):
            raise sweeper.InputError(
                "The language tasks need an extra. In sweeper's folder, run: pip install '.[language]'"
            )
        if self._local:
            return self
        folder = self.resolve(self.name, info)
        if folder.is_dir():
            revision_folder = folder / self.revision
            revision_folder = (
                folder if self.revision == "main" and not revision_folder.is_dir() else revision_folder
            )
            if not self._is_complete(revision_folder):
                wanted = "tokenizer.json" + ", config.json or the weights" * self.has_weights
                raise ValueError(f"is not whole: {revision_folder} lacks {wanted}.")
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
        """A download that was cut off leaves a snapshot with files missing."""
        layouts: list[list[str]] = [] if self.has_weights else [[]]
        for name in WEIGHTS if self.has_weights else ():
            index = folder / f"{name}.index.json"
            shards = json.loads(index.read_text())["weight_map"].values() if index.exists() else [name]
            layouts.append(["config.json", *shards])
        return any(all((folder / name).exists() for name in (*TOKENIZER_FILES, *names)) for names in layouts)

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
                kinds = [glob for name, glob in WEIGHTS.items() if {name, f"{name}.index.json"} & set(files)]
                patterns += ["*.json", *kinds[:1]]
            folder = Path(snapshot_download(self.name, revision=revision, allow_patterns=patterns))
            reason = (
                None if self._is_complete(folder) else "it lacks a tokenizer.json, a config.json or weights"
            )
        except Exception as error:  # the hub's own errors, and those of whichever HTTP client it has
            reason = f"{type(error).__name__}: {''.join(str(error).strip().splitlines()[:1])}"
        if reason:
            raise sweeper.InputError(
                f"{self.name} at {self.revision} can't be downloaded ({reason}).\n"
                "Check its name and revision on huggingface.co, or give a folder that holds it as its name."
            )
        return folder

    def load_tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(self.folder / TOKENIZER_FILES[0]))


class LanguageModel(Tokenizer):
    """A causal language model with its tokenizer, on the hub or in a folder."""

    has_weights: ClassVar[bool] = True
