import pytest
import torch
from sklearn.linear_model import LogisticRegression

from trainables.transformer import probe


def problem(members=2, count=2000):
    """Features with very unequal scales, and two noisy targets of 3 and 6 classes."""
    torch.manual_seed(0)
    causes = torch.randn(members, 2 * count, 12)
    labels = [
        (causes @ torch.randn(12, size) + torch.randn(members, 2 * count, size)).argmax(-1) for size in (3, 6)
    ]
    features = causes * torch.logspace(-1, 0.5, 12) @ torch.linalg.qr(torch.randn(12, 12)).Q + 5
    return features.split(count, 1), torch.stack(labels, -1).split(count, 1)


def test_the_score_is_that_of_scikit_learns_converged_softmax_regression():
    (fit, test), (fit_labels, test_labels) = problem()
    for k, score in enumerate(probe.score(fit, fit_labels, test, test_labels, [3, 6])):
        fitted = [
            LogisticRegression(C=1e4, solver="newton-cholesky").fit(fit[k].double(), y)
            for y in fit_labels[k].T
        ]
        theirs = [model.score(test[k], y) for model, y in zip(fitted, test_labels[k].T, strict=True)]
        assert score == pytest.approx(sum(theirs) / 2, abs=0.004)


def test_a_diverged_member_leaves_the_others_score():
    (fit, test), (fit_labels, test_labels) = problem(count=100)
    before = probe.score(fit, fit_labels, test, test_labels, [3, 6])
    fit[1] = torch.nan
    assert probe.score(fit, fit_labels, test, test_labels, [3, 6])[0] == before[0]


def test_one_models_probe_is_fitted_on_one_half_and_scored_on_the_other():
    features, labels = (torch.cat(halves, 1)[0] for halves in problem(count=500))
    classes = 10 * labels[:, 0] - 5  # any integers will do
    fitted = LogisticRegression(C=1e4, solver="newton-cholesky").fit(features[:500].double(), classes[:500])
    theirs = fitted.score(features[500:], classes[500:])
    assert probe.accuracy(features.view(-1, 3, 4), classes) == pytest.approx(theirs, abs=0.01)
