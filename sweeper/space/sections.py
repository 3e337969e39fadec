"""The parts of a search space other than its config and axes."""

import re
import unicodedata
from fractions import Fraction
from typing import Any, Literal

from pydantic import Field, PositiveInt, field_validator

from sweeper.contract.config import Config
from sweeper.contract.plateau import Plateau
from sweeper.space.report import Report

NAME = re.compile(r"[^\W_][\w .+=,()-]{0,99}(?<![ .])")
NAME_RULE = "can't name a folder. Use letters, digits, spaces and _ - . and start with a letter or digit."


class Search(Config):
    """How points are chosen."""

    method: Literal["grid"] = Field("grid", description="Every combination of the axes.")


class Resources(Config):
    """What one stack runs on."""

    gpu: Literal["auto"] | float = Field(
        "auto", description='`auto` (a whole GPU if there is one), 0, 1, or a share such as 0.25 or "1/7".'
    )
    cpu: PositiveInt = Field(1, description="Cores, and so threads.")
    accelerator: str | None = Field(
        None, description="A type of GPU, such as A100, or a MIG profile: 1g.5gb."
    )
    slots: PositiveInt | None = Field(None, description="The most stacks at once; null is all that fit.")
    stack: PositiveInt | None = Field(None, description="The most members; null leaves it to the trainable.")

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
    trainable: str = Field(description="A module, or a .py file relative to the search space.")
    plateau: Plateau | None = Field(None, description="Where a plateau ends; by default the trainable says.")
    report: Report = Report()
    search: Search = Search()
    resources: Resources = Resources()

    @field_validator("name")
    @classmethod
    def _safe_name(cls, name: str) -> str:
        name = unicodedata.normalize("NFC", name)  # some systems store an accent apart from its letter
        if not NAME.fullmatch(name):
            raise ValueError(NAME_RULE)
        return name
