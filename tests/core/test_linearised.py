"""Tangent and adjoint solves, their counts, and the Gaussian update that is built on them."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import cipbench
from cipbench import Linearised
from cipbench.interfaces.meter import Meter
from cipbench.interfaces.view import ProblemView
from cipbench.pde import blocks, ldl
from cipbench.runs.plan import plan_task
from cipbench_ct.noise import PoissonNoise
from cipbench_darcy import Darcy
from cipbench_helmholtz.grid import WAVE
from helpers import simulate

WITH_PHYSICS = ["ct", "darcy", "gaussian", "heat", "helmholtz"]


def near_cases(name, count=3):
    problem = plan_task(name, "smoke", {}).problem
    x = torch.tensor(simulate(problem, count).x, dtype=torch.float64)
    return problem, x, x.abs() * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))


def differences(function, x, step):
    return (function(x + 1e-4 * step) - function(x - 1e-4 * step)) / 2e-4


def gap(a, b):
    return float((a.flatten() - b.flatten()).norm() / b.norm())


@pytest.mark.parametrize("name", WITH_PHYSICS)
def test_tangents_match_finite_differences_and_every_solve_is_counted(name):
    problem, x, step = near_cases(name)
    expected, view = differences(problem.forward, x, step), ProblemView(problem, meter := Meter())
    assert gap(torch.func.jvp(view.forward, (x,), (step,))[1], expected) < 1e-5
    assert meter.counts == {"forward_solves": 3, "tangent_solves": 3}

    meter.reset()
    near = Linearised(view.forward, x)
    weights = torch.randn_like(near.value)
    pulled = [near.adjoint(weights) for _ in range(2)]
    pushed = [near.tangent(step) for _ in range(4)]
    assert gap(pushed[-1], expected) < 1e-5
    assert float((pulled[-1] * step).sum()) == pytest.approx(float((weights * pushed[0]).sum()))
    assert meter.counts == {"forward_solves": 3, "adjoint_solves": 6, "tangent_solves": 12}


@pytest.mark.parametrize("name", ["darcy", "helmholtz"])
def test_the_gpus_solver_has_the_same_tangents(name):
    problem, x, step = near_cases(name, 2)
    equation, G = (WAVE, x) if name == "helmholtz" else (problem._flow, x.exp())
    solve, expected = partial(blocks.solve, equation), differences(equation.solve, G, step)
    assert gap(torch.func.jvp(solve, (G,), (step,))[1], expected) < 1e-5
    assert gap(Linearised(solve, G).tangent(step), expected) < 1e-5


def test_forward_mode_stays_out_of_autocast():
    problem, x, step = near_cases("heat")
    view, x, step = ProblemView(problem, Meter()), x.float(), step.float()
    with torch.autocast("cpu", torch.bfloat16):
        _, tangent = torch.func.jvp(view.forward, (x,), (step,))
    assert gap(tangent, problem.forward(step)) < 1e-6


def test_a_second_derivative_of_a_solve_fails_rather_than_being_zero():
    x = torch.zeros(1, 32, 32, requires_grad=True)
    [slope] = torch.autograd.grad(Darcy().forward(x).square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="first derivatives only"):
        slope.sum().backward()


@pytest.mark.parametrize("name", ["darcy"])
def test_derivatives_of_a_batch_reuse_its_factors(name, monkeypatch):
    (problem, x, step), calls, factorise = near_cases(name, 40), [], ldl.factorise
    monkeypatch.setattr(ldl, "factorise", lambda *a: (calls.append(1), factorise(*a)))
    near = Linearised(problem.forward, x)
    near.adjoint(near.tangent(step))
    assert len(calls) == 3  # groups of 16
    expected = differences(problem.forward, x, step)  # which takes the first group's workspace
    assert gap(near.tangent(step), expected) < 1e-5


class ThroughNumpy(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.x = x.detach().numpy()
        return torch.from_numpy(np.sin(context.x))

    @staticmethod
    def backward(context, weights):
        return torch.from_numpy(weights.numpy() * np.cos(context.x))


class Detached(ThroughNumpy):
    @staticmethod
    def backward(context, weights):
        return ThroughNumpy.backward(context, weights.detach())


class Once(ThroughNumpy):
    backward = staticmethod(torch.autograd.function.once_differentiable(Detached.backward))


@pytest.mark.parametrize("beside", [0.0, 1.0])
@pytest.mark.parametrize("function", [ThroughNumpy, Detached, Once])
def test_physics_with_only_an_adjoint_still_has_tangents(function, beside):
    x, step = torch.randn(2, 4, 5, generator=torch.Generator().manual_seed(0))
    near = Linearised(lambda x: function.apply(2 * x) + beside * x, x)
    slope = 2 * (2 * x).cos() + beside
    assert gap(near.tangent(step), slope * step) < 1e-5
    assert gap(near.adjoint(step), slope * step) < 1e-5


@given(st.integers(1, 12), st.integers(1, 12), st.floats(-2, 2), st.booleans(), st.integers(0, 99))
def test_the_update_descends_to_the_gaussian_mean(values, size, decades, scaled, seed):
    rng = np.random.default_rng(seed)
    H, root, b = (rng.normal(size=shape) for shape in ((values, size), (size, size), (2, values)))
    C = 10**decades * (root @ root.T + np.eye(size)) / size
    exact = b @ np.linalg.solve(np.eye(values) + H @ C @ H.T, H @ C)
    near = Linearised(lambda x: x @ torch.tensor(H.T), torch.zeros(2, size, dtype=torch.float64))
    scaling = torch.tensor(1 / (1 + np.diag(H @ C @ H.T))) if scaled else None
    costs = [np.sum(b**2)]
    for iterations in (1, 2, 4, 24):
        d = near.update(lambda v: v @ torch.tensor(C), torch.tensor(b), iterations, scaling).numpy()
        costs.append(np.sum((b - d @ H.T) ** 2) + np.sum(d * np.linalg.solve(C, d.T).T))
    assert (np.diff(costs) < 1e-9).all()
    residual = near.update(lambda v: v @ torch.tensor(C), torch.tensor(b), 24, scaling, gmres=True)
    assert np.abs([d - exact, residual.numpy() - exact]).max() < 1e-3 * np.abs(exact).max()


def test_the_update_is_zero_where_nothing_is_uncertain():
    near = Linearised(lambda x: 2 * x, torch.zeros(2, 3))
    assert not near.update(torch.zeros_like, torch.ones(2, 3), 3).any()


class Laplacian(cipbench.Noise):
    def sample(self, clean, rng):
        return rng.laplace(clean, 0.3)

    def resample(self, clean, generator):
        a, b = torch.empty((2, *clean.shape)).exponential_(generator=generator)
        return clean + 0.3 * (a - b)

    def log_likelihood(self, clean, y):
        return -(clean - y).abs().sum(1) / 0.3


@pytest.mark.parametrize(
    "noise", [cipbench.GaussianNoise(3.0), PoissonNoise(), PoissonNoise(4.0), Laplacian()]
)
def test_the_misfit_at_the_truth_is_standard(noise):
    clean = np.geomspace(200, 5e5, 8000)
    y = torch.tensor(noise.sample(clean, np.random.default_rng(0)))
    misfit = noise.misfit(y)(torch.tensor(clean)[None])
    assert (float(misfit.mean()), float(misfit.std())) == pytest.approx((0, 1), abs=0.05)
