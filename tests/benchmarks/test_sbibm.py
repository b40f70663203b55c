"""C2ST against the published reference draws of Lueckmann et al. 2021. 0.5 is perfect."""

import numpy as np
import pytest
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier

import cipbench
from helpers import sbibm_case


def c2st(published, ours):
    both = (np.concatenate([published, ours]) - published.mean(0)) / published.std(0, ddof=1)
    labels = np.repeat([0, 1], [len(published), len(ours)])
    classifier = MLPClassifier((10 * both.shape[1],) * 2, max_iter=10_000, random_state=1)
    return cross_val_score(
        classifier, both, labels, cv=KFold(5, shuffle=True, random_state=1)
    ).mean()


@pytest.mark.parametrize(
    ("problem", "method", "most"),
    [
        ("two-moons", "reference", 0.52),
        ("two-moons", "csgm", 0.55),
        ("slcp", "csgm", 0.85),
        ("slcp", "reference", 0.52),
    ],
)
def test_c2st(benchmark, check_data, problem, method, most):
    observed, published = zip(*(sbibm_case(check_data, problem, n) for n in (1, 2, 3)), strict=True)
    draws = benchmark.pedantic(cipbench.sample, (problem, method, np.array(observed), 10_000))
    scores = [round(float(c2st(*pair)), 3) for pair in zip(published, draws, strict=True)]
    benchmark.extra_info |= {"problem": problem, "method": method, "C2ST": np.mean(scores)}
    benchmark.extra_info["by observation"] = ", ".join(f"{score:.3f}" for score in scores)
    assert np.mean(scores) <= most
