import torch

from sweeper.nn import FlatLayout


def test_each_parameter_is_a_view_that_starts_on_a_multiple_of_16():
    layout = FlatLayout({"scalar": (), "matrix": (3, 6), "empty": (0, 2), "vector": (16,)})
    assert layout.size == 16 + 32 + 0 + 16
    rows = torch.arange(2 * 80).view(2, 80)  # wider than the layout, as beside a larger model
    views = layout.views(rows)
    assert views["scalar"].tolist() == [0, 80]
    assert views["empty"].shape == (2, 0, 2)
    assert torch.equal(views["matrix"][1], torch.arange(96, 114).view(3, 6))
    layout.views(rows[0])["vector"].fill_(-1)
    assert (rows == -1).nonzero().tolist() == [[0, column] for column in range(48, 64)]
