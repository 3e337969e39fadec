"""The store's schemas stand apart from the keys of a search space."""

import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from sweeper import Plateau, Steps
from sweeper.space import report, search
from sweeper.store import settings
from sweeper.store.records import Sweep

STORED = sorted((Path(__file__).parent / "format_1" / "sweeps" / "sweeps").iterdir())


def without_additions(now, then):
    if isinstance(then, dict):
        return {name: without_additions(now[name], value) for name, value in then.items()}
    return now


@pytest.mark.parametrize("file", STORED, ids=lambda file: file.stem)
def test_every_key_that_the_release_stored_is_still_read(file):
    stored = json.loads(file.read_text())
    read = json.loads(Sweep.model_validate(stored).model_dump_json())
    assert without_additions(read, stored) == stored


@pytest.mark.parametrize(
    ("section", "record"),
    [
        (Plateau, settings.PlateauRule),
        (Steps, settings.StepSet),
        (search.Search, settings.SearchSettings),
        (search.Halving, settings.HalvingRule),
        (search.Stop, settings.StopRules),
        (report.Value, settings.Value),
        (report.Figure, settings.Figure),
        (report.Claim, settings.Claim),
        (report.Report, settings.ReportSettings),
    ],
)
def test_every_key_of_a_section_has_a_stored_name(section, record):
    assert section.model_fields.keys() <= record.model_fields.keys()


def test_a_key_without_a_stored_name_is_refused_and_not_lost():
    class Renamed(search.Search):
        sampler: str = "tpe"

    with pytest.raises(ValidationError, match="sampler"):
        settings.SearchSettings.convert(Renamed())
