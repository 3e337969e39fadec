import itertools
from collections import Counter

import pytest
import torch

from trainables import construction
from trainables.construction.formula import published
from trainables.construction.layers import Construction
from trainables.hidden_factor.bayes import expected_accuracy, posterior
from trainables.hidden_factor.config import Task


def by_the_algorithm(values, labels, label_count):
    """Appendix E.1 in plain Python: drop each factor that contradicts the labels, then let examples vote."""
    factors = range(len(values[0]))

    def candidates(count):
        pairs = list(itertools.combinations(range(count), 2))
        return [
            e
            for e in factors
            if all((values[a][e] == values[b][e]) == (labels[a] == labels[b]) for a, b in pairs)
        ]

    for i, query in enumerate(values):
        left = candidates(i)
        votes = Counter(labels[a] for a in range(i) for e in left if values[a][e] == query[e])
        yield [votes[label] for label in range(label_count)], [e in left for e in factors]


@pytest.mark.parametrize("pairs", [6, 50])
def test_the_weight_matrices_carry_out_the_papers_algorithm_exactly(pairs):
    task = Task(pairs=pairs)
    values, labels, _ = construction.draw(task, 0, torch.arange(12))
    built = Construction(task.sizes, 15, pairs)
    for *sequence, logits, left in zip(values.tolist(), labels.tolist(), *built(values, labels), strict=True):
        assert list(zip(logits.tolist(), left.tolist(), strict=True)) == list(by_the_algorithm(*sequence, 15))
    assert len(built.layers) == 4


@pytest.mark.parametrize("labels", ["own", "shared"])
def test_the_bayes_posterior_is_that_of_listing_every_factor_and_mapping(labels):
    factors = {"floor_hue": 4, "wall_hue": 0, "object_hue": 2, "scale": 0, "shape": 3, "orientation": 0}
    task = Task(factors=factors, pairs=5, labels=labels)
    values, said, _ = construction.draw(task, 0, torch.arange(20))
    for own, ys, ours in zip(
        values.tolist(), said.tolist(), posterior(values, said, task.ranges), strict=True
    ):
        for i in range(5):
            weights = torch.zeros(4, dtype=torch.float64)
            for e, (size, labels) in enumerate(zip(task.sizes, task.ranges, strict=True)):
                mappings = list(itertools.permutations(range(labels), size))
                for mapping in mappings:
                    weights[mapping[own[i][e]]] += all(mapping[own[a][e]] == ys[a] for a in range(i)) / len(
                        mappings
                    )
            torch.testing.assert_close(ours[i], weights / weights.sum())


def test_on_the_papers_task_bayes_passes_99_percent_and_is_never_under_the_construction():
    task = Task()
    values, labels, _ = construction.draw(task, 0, torch.arange(3000))
    bayes = expected_accuracy(posterior(values, labels, task.ranges), labels).mean(0)
    built = expected_accuracy(
        Construction(task.sizes, 15, 40)(values[:500], labels[:500])[0], labels[:500]
    ).mean(0)
    assert bayes[-1] > 0.99 and built[-1] > 0.95
    assert built.mean() < bayes.mean()


def test_the_published_formula_at_values_worked_out_by_hand():
    # Two factors of two values: s0 = 1/2, and s1 = 1 - 2 (1/2) (1/2)² = 3/4.
    none, one, two = published(2, 2, 3)
    assert (none, one) == (1 / 2 - 1 / 4, 1 / 2)
    found = 7 / 8 + (1 / 8) * (1 - 4 * (1 / 2) * (1 / 4) ** 2)
    assert two == pytest.approx(found / 4 + 1 / 2)
