import torch
from scipy import stats

from trainables.streams import Stream, normal, uniform


def splitmix64(state, count):
    for _ in range(count):
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def test_the_bits_are_splitmix64s():
    assert next(splitmix64(0, 1)) == 0xE220A8397B1DCDAF  # the published first output
    stream = Stream("purpose", [3])
    start = int(stream.keys) + 5 * 2**32 * 0x9E3779B97F4A7C15
    expected = [z >> 1 for z in splitmix64(start, 4)]
    assert stream.bits(5, 4).tolist() == stream.bits(torch.tensor(5), 4).tolist() == [expected]


def test_a_members_draws_depend_on_seed_generation_purpose_and_row_alone():
    alone = Stream("a", [1]).bits(7, 3)[0]
    assert torch.equal(Stream("a", [0, 1], [4, 0]).bits(torch.tensor([[9, 7]]), 50)[1, 1, :3], alone)
    others = [Stream("a", [2]).bits(7, 3), Stream("a", [1], [1]).bits(7, 3), Stream("b", [1]).bits(7, 3)]
    assert not any(torch.isin(other, alone).any() for other in others)


def test_the_distributions_are_right():
    bits = Stream("test", [0]).bits(torch.arange(200)[None], 500).flatten()
    assert stats.kstest(uniform(bits), "uniform").pvalue > 1e-3
    assert stats.kstest(normal(bits), "norm").pvalue > 1e-3
    assert normal(torch.tensor([0, 2**63 - 1])).isfinite().all()
