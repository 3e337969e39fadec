import torch

import sweeper
from tests.support import ROOT

FILE = ROOT / "search_spaces" / "examples" / "grokking.py"


def test_the_example_runs_for_a_few_steps_and_scores_the_whole_table(project):
    log = project.train("grokking", "train.steps=4", "seed=0", "train.weight_decay=[0, 1]", "modulus=10")
    assert not log.warnings
    a, b = torch.cartesian_prod(torch.arange(10), torch.arange(10)).T
    terms = torch.cat([torch.eye(10)[a], torch.eye(10)[b]], 1)
    for row in sweeper.results("grokking").itertuples():
        right = sweeper.load(row.trial, trainable=str(FILE))(terms).argmax(1) == (a + b) % 10
        assert right.sum() == round(70 * row.train_accuracy + 30 * row.test_accuracy)
