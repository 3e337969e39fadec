"""SST-ICL's fields."""

from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PositiveInt, field_validator

import sweeper
from trainables import hub, transformer
from trainables.classification import MappedTask
from trainables.language import Model, Train
from trainables.sst_icl import treebank


class Task(MappedTask):
    """A review's label is its sentiment, through the sequence's mapping."""

    sequences: PositiveInt | None = Field(10_000, le=2**31)
    reviews: PositiveInt = Field(5, description="Reviews in a sequence. Accuracy is on the last.")
    longest: int = Field(
        20, ge=4, description="Tokens. Longer reviews are left out, and shorter ones padded."
    )
    vocabulary: PositiveInt = Field(8192, description="The commonest tokens kept. The rest share one id.")
    trees: sweeper.File = Field(
        "sst",  # type: ignore[assignment]
        description="`sst` (a checked download), or the path of that archive or of a folder of its trees.",
    )
    tokenizer: hub.Tokenizer = Field("openai-community/gpt2", description="A name on the hub, or a folder.")  # type: ignore[assignment]

    @property
    def sizes(self) -> list[int]:
        return [3]

    @field_validator("trees", mode="before")
    @classmethod
    def _named_trees(cls, trees: Any) -> Any:
        return treebank.DOWNLOAD if trees == "sst" else trees

    @field_validator("trees")
    @classmethod
    def _readable(cls, trees: sweeper.File) -> sweeper.File:
        if not trees.url:
            _check_once(trees)
        return trees


@cache
def _check_once(trees: sweeper.File) -> None:
    for split in ("train", "test"):
        treebank.read(trees.path, split)


class Config(transformer.Config):
    model: Model = Model()
    train: Train = Train()
    task: Annotated[Task, AfterValidator(Task.normalised)] = Field({})  # type: ignore[assignment]
