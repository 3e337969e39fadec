import math

import pytest

from sweeper.analysis.values import crossing
from sweeper.contract.trial import Curve
from sweeper.store.settings import PlateauRule


@pytest.mark.parametrize(
    ("rule", "values", "end"),
    [
        ({"above": 0.5}, [0, 0.5, 0.6, 0], (20, False, 0)),
        ({"above": 0.5, "lasting": 2}, [0, 0.9, 0, 0.9, 0.9], (30, False, 0)),
        ({"above": 0.5, "lasting": 2}, [0, 0, 0.9], (20, True, 0)),
        ({"above": 0.5, "lasting": 9}, [1, 1], (10, True, 10)),
        ({"below": 0.5}, [0.1, 1], (0, False, 0)),
        ({"below": 0.5}, [1, math.nan], (10, True, 0)),
        ({"above": 0.5, "lasting": 4}, [1, 0, 1, 1, 1], (40, True, 20)),
    ],
)
def test_a_plateau_ends_at_the_start_of_a_lasting_crossing(rule, values, end):
    assert crossing(PlateauRule(metric="m", **rule), Curve(range(0, 10 * len(values), 10), values)) == end
