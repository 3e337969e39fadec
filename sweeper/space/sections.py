"""The parts of a search space other than its config and axes."""

import re
import unicodedata
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from sweeper.contract.config import Config, FieldError
from sweeper.contract.inputs import File
from sweeper.contract.plateau import Plateau
from sweeper.contract.steps import Steps
from sweeper.space.command import parse_command
from sweeper.space.report import Report
from sweeper.space.search import Search, Stop
from sweeper.store.settings import NAME, StopRules

NAME_RULE = "can't name a folder. Use letters, digits, spaces and _ - . and start with a letter or digit."


def as_name(text: str) -> str:
    """The sweep name that is nearest to this text. It may be empty."""
    name = re.sub(r"[^\w .+=,()-]", "_", text)
    name = re.sub(r"^[\W_]+", "", name)
    return name[:100].rstrip(" .")


class NeedSource(Config):
    """Another search space, whose trials this one's start from. Its axes become this one's too."""

    file: str = Field(alias="from", description="Its path, relative to this file, or a shipped one's name.")
    step: NonNegativeInt | Steps | None = Field(
        None, description="One step, or several as an axis. With none, a trial gets every kept step."
    )
    scale: str | None = Field(None, description="Its scale. By default this sweep's, if it has that.")
    set: dict[str, Any] = Field({}, description="Laid over it, as `--set` would be.")


class Resources(Config):
    """What one stack runs on."""

    gpu: Literal["auto"] | float = Field(
        "auto", description='`auto` (shared by measured memory), 0, 1, or a share such as 0.25 or "1/7".'
    )
    cpu: PositiveInt = Field(1, description="Cores, and so threads.")
    accelerator: str | None = Field(
        None, description="A type of GPU, such as A100, or a MIG profile: 1g.5gb."
    )
    slots: PositiveInt | None = Field(None, description="The most stacks at once; null is all that fit.")
    stack: PositiveInt | None = Field(None, description="The most members; null leaves it to the trainable.")

    timeout: PositiveFloat | None = Field(
        None, description="Seconds without a report or a step after which a trial has hung, and fails."
    )

    @field_validator("gpu", mode="before")
    @classmethod
    def _share(cls, gpu: Any) -> Any:
        if gpu == "auto":
            return gpu
        try:
            share = float(Fraction(str(gpu).replace(" ", "")))
        except (ValueError, ZeroDivisionError):
            share = -1
        if share and not 0.001 <= share <= 1:
            raise ValueError('is not `auto`, 0, or a share of one GPU such as 1, 0.25 or "1/7".')
        return share


class Sections(Config):
    """A search space, beside `config`, `sweep` and `scales`."""

    name: str = Field(coerce_numbers_to_str=True, description="The sweep's name; by default the file's stem.")
    description: str = Field("", description="Printed when the sweep starts.")
    trainable: str | None = Field(None, description="A module, or a .py file relative to the search space.")
    command: Annotated[tuple[str, ...], BeforeValidator(parse_command)] | None = Field(
        None, description="In place of a trainable: a script, which gets the config as arguments."
    )
    inputs: dict[str, File] = Field({}, description="Data files and folders, whose content enters the id.")
    needs: dict[str, NeedSource] = Field({}, description="By name.")
    keep: Steps | None = Field(None, description="The steps whose weights are kept.")
    plateau: Plateau | None = Field(None, description="Where a plateau ends; by default the trainable says.")
    report: Report = Report()
    search: Search = Search()
    stop: Stop | None = Field(None, description="Early stopping. There is none by default.")
    resources: Resources = Resources()

    @field_validator("inputs", mode="before")
    @classmethod
    def _named_as_written(cls, inputs: Any) -> Any:
        """Name each input that is given as a bare path by that path."""
        paths = [inputs] if isinstance(inputs, str) else inputs
        return {str(path): path for path in paths} if isinstance(paths, list) else inputs

    @model_validator(mode="after")
    def _one_way_to_train(self) -> Self:
        if self.trainable and self.command:
            raise FieldError("command", "can't be given beside a trainable. Remove one.")
        if not (self.trainable or self.command):
            raise FieldError("trainable", "is missing. Give a module or a .py file, or else a `command`.")
        if self.command and self.keep:
            raise FieldError("keep", "needs checkpoints, and a command has none. Have it write its own.")
        if self.report.over and "repeats" not in self.search.model_fields_set:
            vars(self)["search"] = self.search.model_copy(update={"repeats": self.report.over})
        if self.stop:
            self.stop.rules(self.search)  # raises if they lack a rule, a metric or a goal
        return self

    @property
    def timeout(self) -> float | None:
        """The seconds of silence after which a trial has hung.

        `stop.seconds` implies a timeout, since a trial that never reports can't be stopped at a report.
        """
        if self.resources.timeout:
            return self.resources.timeout
        if self.stop and self.stop.seconds:
            return self.stop.seconds + 10
        return None

    @property
    def stop_rules(self) -> StopRules | None:
        return self.stop.rules(self.search) if self.stop else None

    @field_validator("name")
    @classmethod
    def _safe_name(cls, name: str) -> str:
        name = unicodedata.normalize("NFC", name)  # some systems store an accent apart from its letter
        if not NAME.fullmatch(name):
            raise ValueError(NAME_RULE)
        return name
