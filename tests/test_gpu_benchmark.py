import pytest

from benchmarks import gpu, study


@pytest.mark.parametrize("name", ["recycling", "sst_icl"])
def test_the_baseline_of_a_step_trains_as_the_stack_does(name, tmp_path):
    exact = {"train.precision": "float32", "model.dropout": 0, "train.lr": 1e-2, "train.batch": 4}
    scale = gpu.REHEARSAL._replace(checked=5, smaller=gpu.TINY | exact)
    stack = gpu.full_stack(gpu.SHAPES[name], scale, tmp_path)
    _, theirs = gpu.baselines(stack, scale)
    assert [float(stack.stepper()[0]) for _ in range(5)] == pytest.approx(theirs, rel=1e-4)


def test_time_that_members_share_is_counted_once():
    assert study.covered([(10, 14), (0, 3), (1, 2), (2, 5), (10, 14)]) == 9
