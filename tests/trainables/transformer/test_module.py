import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.trainables.transformer.reference import Reference
from trainables.transformer import Interface, Model
from trainables.transformer.module import from_weights
from trainables.transformer.parameters import Layout

MODEL = Model(layers=2, heads=3, width=12, weight_std=0.3)
LAYOUT = Layout(MODEL, Interface(5, 7, 2))
WEIGHTS = LAYOUT.named_views(LAYOUT.initial(MODEL, 0, 0))
TOKENS, OTHERS = torch.randn(2, 4, 7, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def model():
    return from_weights(MODEL, WEIGHTS)


def test_the_activations_are_those_of_torchs_own_layers(model):
    found, reference = model.activations(TOKENS), Reference(MODEL, WEIGHTS)
    mask = nn.Transformer.generate_square_subsequent_mask(7, dtype=torch.float64)
    x = reference.embeddings["input"](TOKENS) + reference.embeddings.positions
    wanted = {"embeddings": x}
    for i, block in enumerate(reference.blocks):
        normed, layer = block.norm1(x), block.self_attn
        attention, pattern = layer(normed, normed, normed, attn_mask=mask, average_attn_weights=False)
        parts = F.linear(normed, layer.in_proj_weight, layer.in_proj_bias).chunk(3, -1)
        q, k, v = (torch.stack(part.chunk(3, -1), 1) for part in parts)
        hidden = F.gelu(block.linear1(block.norm2(x + attention)))
        own = {"queries": q, "keys": k, "values": v, "pattern": pattern, "heads": pattern @ v}
        own |= {"attention": attention, "middle": x + attention, "hidden": hidden}
        own |= {"mlp": block.linear2(hidden), "output": (x := block(x, mask))}
        wanted |= {f"blocks.{i}.{name}": value for name, value in own.items()}
    assert list(found) == list(wanted)
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(model(TOKENS, replace=found), reference(TOKENS))


@pytest.mark.parametrize(
    ("site", "axis", "index", "layer", "inputs"),
    [
        ("heads", 1, 1, "project", slice(4, 8)),
        ("values", 1, 2, "project", slice(8, 12)),
        ("pattern", 1, 0, "project", slice(0, 4)),
        ("hidden", 2, 9, "down", 9),
    ],
)
def test_ablating_a_part_is_zeroing_the_weights_that_read_it(model, site, axis, index, layer, inputs):
    cut = copy.deepcopy(model)
    getattr(cut.blocks[0], layer).weight.data[:, inputs] = 0
    ablated = model(
        TOKENS, replace={f"blocks.0.{site}": lambda a: a.index_fill_(axis, torch.tensor(index), 0)}
    )
    torch.testing.assert_close(ablated, cut(TOKENS))
    assert not torch.allclose(ablated, model(TOKENS))


@pytest.mark.parametrize("site", ["queries", "keys"])
def test_without_queries_or_keys_attention_is_even(model, site):
    pattern = model.activations(TOKENS, {f"blocks.1.{site}": 0})["blocks.1.pattern"]
    even = torch.ones(7, 7).tril() / torch.arange(1, 8)[:, None]
    torch.testing.assert_close(pattern.float(), even.expand(4, 3, 7, 7))


@pytest.mark.parametrize("name", ["embeddings", "blocks.0.middle", "blocks.0.output"])
def test_patching_in_another_runs_stream_gives_that_runs_predictions(model, name):
    torch.testing.assert_close(model(TOKENS, replace={name: model.activations(OTHERS)[name]}), model(OTHERS))


def test_a_name_that_the_model_lacks_is_refused(model):
    with pytest.raises(ValueError, match=r"no activation blocks\.2\.heads.*N from 0 to 1"):
        model(TOKENS, replace={"blocks.2.heads": 0})
