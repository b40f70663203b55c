import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp, multivariate_normal

from cipbench import Cases
from cipbench.mcmc.options import McmcOptions
from cipbench.mcmc.sampler import explore
from cipbench.registry import registry
from cipbench.support.errors import RunError
from cipbench_toy import Slcp, TwoMoons
from helpers import sbibm_case


@pytest.mark.parametrize("number", [1, 2, 3])
@pytest.mark.parametrize("name", ["two-moons", "slcp"])
def test_references_match_the_published_draws(check_data, name, number):
    y, published = sbibm_case(check_data, name, number)
    problem = registry().problem(name)()
    ours = problem.reference(y).sample(10_000, np.random.default_rng(0))

    def statistics(x):
        return np.column_stack(
            [x, abs(x), problem.log_likelihood(torch.tensor(x), torch.tensor(y))]
        )

    assert ks_2samp(statistics(ours), statistics(published)).statistic.max() < 0.035


@pytest.mark.parametrize("case", [21, 33, 58])
def test_slcp_where_the_points_lie_far_outside_the_prior(case):
    problem, rng = Slcp(), np.random.default_rng(0)
    [y] = problem.simulate(Cases("validation", [case])).y
    chains = explore(problem.latents, y, McmcOptions(), 4000, rng).thinned(4000, rng)
    assert ks_2samp(problem.reference(y).sample(4000, rng), chains).statistic.max() < 0.05


def test_slcp_likelihood_matches_scipy():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-3, 3, (20, 5)), rng.normal(size=8)
    expected = []
    for m1, m2, x3, x4, x5 in x:
        between = np.tanh(x5) * x3**2 * x4**2
        normal = multivariate_normal([m1, m2], [[x3**4 + 1e-6, between], [between, x4**4 + 1e-6]])
        expected.append(normal.logpdf(y.reshape(4, 2)).sum() + 4 * np.log(2 * np.pi))
    assert Slcp().log_likelihood(torch.tensor(x), torch.tensor(y)).numpy() == pytest.approx(
        expected
    )


def test_an_impossible_measurement_is_refused():
    with pytest.raises(RunError, match="can hardly have given"):
        TwoMoons().reference(np.array([5.0, 5.0])).sample(10, np.random.default_rng(0))
