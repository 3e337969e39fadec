"""Writes docs/fields.md from the configs: python docs/fields.py"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import to_json

import sweeper
from sweeper.space.report import Claim, Figure, Value
from sweeper.space.search import Search, Stop
from sweeper.space.sections import NeedSource, Resources
from trainables import hidden_factor, pythia, regression, sst_icl, transformer, word_selection

PAGE = Path(__file__).with_suffix(".md")
TRAINABLES = (regression, hidden_factor, word_selection, sst_icl, pythia)
SECTIONS: dict[str, type[BaseModel]] = {
    "search": Search,
    "stop": Stop,
    "keep": sweeper.Steps,
    "needs.NAME": NeedSource,
    "resources": Resources,
    "report.values.NAME": Value,
    "report.figures.NAME": Figure,
    "report.claims.NAME": Claim,
}


def fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Name, default and description. A subclass that only changes a default keeps its parent's words."""
    for name, info in model.model_fields.items():
        kinds = [k for k in (info.annotation, *get_args(info.annotation)) if isinstance(k, type)]
        inner: Any = next((kind for kind in kinds if issubclass(kind, BaseModel)), None)
        infos = (getattr(parent, "model_fields", {}).get(name) for parent in model.__mro__)
        words = next((own.description for own in infos if own and own.description), "")
        if inner and not words and (not issubclass(inner, sweeper.Input) or info.is_required()):
            yield from fields(inner, f"{prefix}{name}.")
        else:
            default = "" if info.is_required() else f"`{to_json(info.default).decode().strip(chr(34))}`"
            yield f"`{prefix}{info.alias or name}`", default, words


def section(title: str, intro: str | None, rows: list[tuple[str, str, str]]) -> str:
    lines = ["| field | default | |", "|---|---|---|", *(f"| {' | '.join(row)} |" for row in rows)]
    return f"## {title}\n\n{intro}\n\n" + "\n".join(lines)


def page() -> str:
    common = list(fields(transformer.Config))
    intro = "An experiment's own table has only the fields that it adds, and the defaults that it changes."
    parts = [
        "# Fields\n\nWritten from the configs by `python docs/fields.py`.",
        section("The transformer", intro, common),
    ]
    for module in TRAINABLES:
        own = [row for row in fields(module.Config) if row not in common]
        parts.append(section(f"`{module.__name__}`", module.__doc__, own))
    parts += [section(f"`{name}`", model.__doc__, list(fields(model))) for name, model in SECTIONS.items()]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
