"""Every problem's physics on a GPU, against the same on the CPU."""

import pytest
import torch

from cipbench.runs.plan import plan_task
from helpers import SIMULATED, simulate

pytestmark = pytest.mark.cuda


def physics(problem, pairs, device):
    x, y = (torch.tensor(v, dtype=torch.float64, device=device) for v in (pairs.x, pairs.y))
    fits = problem.log_likelihood(x.requires_grad_(), y[0])
    values = [fits[:1], torch.autograd.grad(fits[0], x)[0][0]]
    for name, given in (("forward", x), ("features", y)):
        if name in problem.offers():
            values.append(getattr(problem, name)(given))
    assert all(value.device.type == device for value in values)
    return [value.detach().cpu() for value in values]


@pytest.mark.parametrize("name", SIMULATED)
def test_physics_agrees_with_the_cpu(name):
    problem = plan_task(name, "smoke", {}).problem
    pairs = simulate(problem, 3)
    for ours, cpus in zip(*(physics(problem, pairs, d) for d in ("cuda", "cpu")), strict=True):
        assert (ours - cpus).norm() <= 1e-7 * cpus.norm()


@pytest.mark.parametrize("name", ["heat", "helmholtz", "ct", "gaussian"])
def test_fresh_noise_has_the_spread_of_stored_noise(name):
    problem = plan_task(name, "smoke", {}).problem
    pairs = simulate(problem, 200)
    clean = torch.tensor(pairs.y_clean, device="cuda")
    noisy = problem.noise.resample(clean, torch.Generator("cuda").manual_seed(0))
    assert float((noisy - clean).std()) == pytest.approx((pairs.y - pairs.y_clean).std(), rel=0.1)
