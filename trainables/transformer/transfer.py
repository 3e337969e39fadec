"""Model recycling: starting from parts of a trained donor."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from sweeper import FieldError, Need
from trainables.transformer.config import Config
from trainables.transformer.parameters import Layout

C = TypeVar("C", bound=Config)
WEIGHTS = "weights.safetensors"
MUST_MATCH = ("layers", "heads", "width", "activation", "qkv_bias")


def donor_need(trainable: str, config: C, embedding: Callable[[C], dict[str, Any]]) -> dict[str, Need]:
    """Return the need of a donor, if the config takes anything from one.

    `embedding` returns the fields in which a donor must match for its embeddings to be taken.
    """
    taken = config.transfer.taken(config.model.layers)
    if not taken:
        return {}

    def fields_to_match(c: C) -> dict[str, Any]:
        fields = {f"model.{name}": getattr(c.model, name) for name in MUST_MATCH}
        if "embeddings" in taken:
            fields |= embedding(c)
        return fields

    def check(donor_values: dict[str, Any]) -> None:
        donor_fields = fields_to_match(type(config).model_validate(donor_values))
        for name, value in fields_to_match(config).items():
            donor_value = donor_fields[name]
            if donor_value != value:
                rule = f"does not fit: the donor's {name} is {donor_value}, and the recipient's is {value}."
                raise FieldError("transfer.donor", rule)

    donor = config.transfer.donor
    step = config.transfer.donor_step
    if isinstance(donor, str):
        return {"donor": Need(trainable, trial=donor, check=check, step=step)}
    # One of `seeds` that equals `seed` is null, so under another seed it would mean something else.
    not_inherited = {"transfer", "seeds"} if "seed" in donor else {"transfer"}
    values = config.nest(donor, onto=config.model_dump(exclude=not_inherited))
    return {"donor": Need(trainable, values, check=check, step=step)}


def generation_after(donor: Path | None) -> int:
    """Return a recipient's generation: one after its donor's, so that none of the donor's draws repeat."""
    if donor is None:
        return 0
    with safe_open(donor / WEIGHTS, "pt") as file:
        return int(file.metadata()["generation"]) + 1


def component_views(layout: Layout, row: Tensor, components: list[str]) -> dict[str, Tensor]:
    """Return the views of one member's row that belong to these components."""
    prefixes = tuple(f"{component}." for component in components)
    return {name: view for name, view in layout.named_views(row).items() if name.startswith(prefixes)}


def copy_from_donor(views: dict[str, Tensor], donor: Path) -> None:
    with safe_open(donor / WEIGHTS, "pt") as file:
        for name, view in views.items():
            view.copy_(file.get_tensor(name))


def save_weights(layout: Layout, row: Tensor, generation: int, folder: Path) -> None:
    tensors = {name: view.clone() for name, view in layout.named_views(row.cpu()).items()}
    save_file(tensors, folder / WEIGHTS, {"generation": str(generation)})
