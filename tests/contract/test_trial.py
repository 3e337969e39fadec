import math

import pytest
import torch

from sweeper import Trial
from tests.support import curves


def test_steps_count_up_by_default_and_tensors_are_numbers(tmp_path):
    trial = Trial(tmp_path)
    trial.report({"a": torch.tensor(1.5)})
    trial.report({"a": 2, "b": 3}, step=10)
    trial.report({"a": 4})
    assert curves(trial) == {"a": [(0, 1.5), (10, 2), (11, 4)], "b": [(10, 3)]}


def test_a_step_has_one_point_and_steps_never_go_back(tmp_path):
    trial = Trial(tmp_path)
    trial.report({"a": 1}, 5)
    trial.report({"a": 2}, 5)
    assert curves(trial) == {"a": [(5, 2)]}
    with pytest.raises(ValueError, match="at step 4 after step 5"):
        trial.report({"a": 1}, 4)


def test_only_a_loss_diverges_and_it_is_the_last_report(tmp_path):
    trial = Trial(tmp_path)
    trial.report({"ratio": math.nan, "loss": 1}, 0)
    assert not trial.diverged
    trial.report({"loss": math.inf}, 1)
    trial.report({"loss": 1}, 2)
    assert trial.diverged
    assert curves(trial)["loss"] == [(0, 1), (1, math.inf)]


@pytest.mark.parametrize("name", ["", "a:b", "../up", "acc@1", 3])
def test_a_name_that_mlflow_would_refuse_is_refused_at_once(tmp_path, name):
    with pytest.raises(ValueError, match="can't name a metric"):
        Trial(tmp_path).report({name: 1})
