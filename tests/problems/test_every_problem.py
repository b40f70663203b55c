import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import cipbench
from cipbench import Cases
from cipbench.registry import registry
from cipbench.runs.plan import plan_task
from helpers import SIMULATED, simulate, smoke

every_problem = pytest.mark.parametrize("name", SIMULATED)


@every_problem
@given(indices=st.lists(st.integers(0, 11), min_size=1, max_size=5))
def test_a_case_is_the_same_in_any_batch(name, indices):
    problem = plan_task(name, "smoke", {}).problem
    whole, part = simulate(problem, 12), problem.simulate(Cases("validation", indices))
    assert np.array_equal(part.x, whole.x[indices])
    assert np.array_equal(np.float32(part.y), np.float32(whole.y[indices]))


@every_problem
def test_conformance(name):
    report = cipbench.check(problem=name)
    assert report.passed, str(report)


@pytest.mark.parametrize("name", sorted(set(SIMULATED) - {"ct"}))  # its texture is integrated out
def test_the_latent_density_is_the_likelihood_of_its_field(name):
    problem = registry().problem(name)()
    pairs = simulate(problem, 40)
    by_field = problem.log_likelihood(torch.tensor(pairs.x), torch.tensor(pairs.y[0])).numpy()
    by_latents = problem.latents.log_likelihood(pairs.latents, pairs.y[0])
    assert by_latents - by_latents[0] == pytest.approx(by_field - by_field[0], rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("name", ["gaussian", "heat", "slcp", "two-moons"])
def test_the_reference_is_calibrated_against_the_simulator(name):
    record = smoke(name, "reference", {"problem.cases": 80, "problem.draws": 16})
    assert all(detail["p_value"] > 0.005 for detail in record["check_details"].values())
    assert record["metrics"]["spread_skill"] == pytest.approx(1, abs=0.1)
