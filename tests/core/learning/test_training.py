from types import SimpleNamespace

import pytest
import torch

from cipbench.learning import Recipe
from cipbench.learning.networks.network import Network
from cipbench.learning.training import trainer as training
from cipbench.learning.training.muon import RATE
from cipbench.learning.training.optimiser import Optimiser
from cipbench.learning.training.state import TrainingState
from cipbench.learning.training.team import Team
from helpers import smoke


def test_a_long_fit_on_few_pairs_keeps_the_weights_from_before_overfitting():
    settings = {"problem.pairs": 200, "method.fresh_noise": False, "method.examples": 500_000}
    record = smoke("gaussian", "direct", settings | {"method.width": 64, "method.depth": 1})
    assert record["metrics"]["mean_error"] < 0.7
    assert record["fresh_noise"] is False


@pytest.mark.parametrize("seconds", [20, 60])
def test_a_wall_clock_budget_replaces_the_examples(seconds, clock, monkeypatch):
    def a_second_a_step(state, advance=TrainingState.advance):
        clock.now += 1
        advance(state)

    monkeypatch.setattr(TrainingState, "advance", a_second_a_step)
    monkeypatch.setattr(training, "time", SimpleNamespace(monotonic=lambda: clock.now))
    record = smoke("gaussian", "direct", {"method.seconds": seconds, "method.examples": 10**12})
    assert record["seconds"]["train"] == seconds
    # Each of the two networks also takes a first step, which is booked as warm-up.
    assert record["counts"]["train"]["network_evaluations"] == (seconds + 2) * 128


def test_drawn_residuals_are_as_large_as_the_errors():
    record = smoke("ct", "csgm", {"method.examples": 1000}, split="validation")
    assert record["diagnostics"]["mean_network"] > 0
    assert record["metrics"]["spread_skill"] == pytest.approx(1, abs=0.25)


def test_the_budget_is_in_examples_and_counts_follow_it():
    once, twice = (smoke("gaussian", "csgm", {"method.budget_scale": effort}) for effort in (1, 2))
    assert once["counts"]["train"]["network_evaluations"] == 16_000
    assert twice["counts"]["train"]["flops"] == 2 * once["counts"]["train"]["flops"]
    assert once["counts"]["sample"]["network_evaluations"] == 16 * (64 * 6 + 1)
    assert once["fresh_noise"] is True


@pytest.mark.parametrize("shape", [(6, 20), (20, 6), (8, 4, 3, 3)])
def test_muon_steps_each_kernel_along_its_own_polar_factor(shape):
    generator = torch.Generator().manual_seed(0)
    kernels = [torch.nn.Parameter(torch.ones(shape)) for _ in range(3)]
    gradients = [scale * torch.randn(shape, generator=generator) for scale in (1e-3, 1, 1e3)]
    network = Network()
    network.kernels, network.muon_weights = torch.nn.ParameterList(kernels), lambda: kernels
    muon = Optimiser(network, Recipe(weight_decay=0.5, clip=None), torch.float32, False)
    with muon.weights:
        share = muon.weights.gradient(
            sum((k * g).sum() for k, g in zip(kernels, gradients, strict=True))
        )
        muon.step([share], torch.tensor(0.1 / RATE), Team())
    for kernel, gradient in zip(kernels, gradients, strict=True):
        left, _, right = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
        step = left.T @ ((0.95 - kernel.detach()) / 0.1).flatten(1) @ right.T
        assert (step - step.diag().diag()).abs().max() < 1e-3
        assert 0.65 < step.diag().min() <= step.diag().max() < 1.25
