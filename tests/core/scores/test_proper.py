import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist
from scipy.stats import norm

from cipbench.scores import proper
from cipbench.scores.proper import crps, energy_distance, energy_score, mean_distance


@given(st.integers(2, 40), st.integers(1, 40), st.integers(1, 9), st.sampled_from([0, 1e6]))
def test_mean_distance_matches_scipy_across_blocks_and_far_from_the_origin(m, n, size, shift):
    rng = np.random.default_rng([m, n, size])
    a, b = rng.normal(shift, 1, (m, size)), rng.normal(shift, 2, (n, size))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(proper, "BLOCK", 7)
        assert mean_distance(a) == pytest.approx(pdist(a).mean(), rel=1e-7)
        assert mean_distance(a, b) == pytest.approx(cdist(a, b).mean(), rel=1e-7)


@given(st.integers(2, 30), st.integers(1, 30))
def test_crps_is_the_mean_energy_score_of_single_values(m, size):
    rng = np.random.default_rng([m, size])
    draws, truth = rng.normal(size=(m, size)).round(1), rng.normal(size=size)
    each = [
        abs(draws[:, i] - truth[i]).mean() - pdist(draws[:, [i]]).mean() / 2 for i in range(size)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(proper, "CACHED_VALUES", 40)
        assert crps(draws, truth) == pytest.approx(np.mean(each))


def test_crps_and_energy_score_are_unbiased_at_two_draws():
    rng, z = np.random.default_rng(0), 0.7
    exact = z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5
    assert crps(rng.normal(size=(2, 400_000)), np.full(400_000, z)) == pytest.approx(
        exact, abs=0.003
    )
    scores = [
        energy_score(d, np.array([z]), mean_distance(d)) for d in rng.normal(size=(8000, 2, 1))
    ]
    assert np.mean(scores) == pytest.approx(exact, abs=0.02)


def test_energy_distance_between_shifted_normals():
    rng, z = np.random.default_rng(0), 1 / np.sqrt(2)
    a, b = rng.normal(size=(4000, 1)), rng.normal(1, 1, (4000, 1))
    folded_mean = np.sqrt(2) * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z))
    exact = 2 * folded_mean - 4 / np.sqrt(np.pi)
    assert energy_distance(a, b, mean_distance(a)) == pytest.approx(exact, abs=0.05)
