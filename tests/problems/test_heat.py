import numpy as np
import pytest
import torch
from scipy.special import softmax

from cipbench_heat import Heat
from cipbench_heat.prior import fields
from helpers import DATA, simulate

CASES = np.load(DATA / "heat_cases.npz")


def test_forward_map():
    assert Heat().forward(torch.tensor(CASES["x"])).numpy() == pytest.approx(
        CASES["y_clean"], abs=1e-5
    )


@pytest.mark.parametrize("case", range(4))
def test_posterior_moments_and_draws(case):
    posterior = Heat().reference(CASES["y"][case])
    draws = posterior.sample(8000, np.random.default_rng(0))
    exact = CASES["posterior_mean"][case], CASES["posterior_std"][case]
    for ours, sampled, theirs in zip(
        posterior.moments(), (draws.mean(0), draws.std(0)), exact, strict=True
    ):
        assert ours == pytest.approx(theirs, abs=1e-5)
        assert np.linalg.norm(sampled - theirs) < 0.03 * np.linalg.norm(theirs)


def test_the_simulator_is_the_prior_and_noise_that_the_check_data_assume():
    pairs = simulate(Heat(), 20_000)
    weights = softmax(-0.5 * ((pairs.y_clean - CASES["y"][0]) ** 2).sum((1, 2)))
    mean, exact = np.tensordot(weights, fields(pairs.latents), 1), CASES["posterior_mean"][0]
    assert np.linalg.norm(mean - exact) < 0.05 * np.linalg.norm(exact)
    assert (pairs.y - pairs.y_clean).std() == pytest.approx(1, abs=0.002)
