import pytest
import torch

from cipbench.learning.muon import RATE, Muon
from helpers import smoke


def test_a_long_fit_on_few_pairs_keeps_the_weights_from_before_overfitting():
    settings = {"problem.pairs": 200, "method.fresh_noise": False, "method.examples": 500_000}
    record = smoke("gaussian", "direct", settings | {"method.width": 64, "method.depth": 1})
    assert record["metrics"]["mean_error"] < 0.7
    assert record["fresh_noise"] is False


def test_a_wall_clock_budget_replaces_the_examples():
    record = smoke("gaussian", "direct", {"method.seconds": 0.3, "method.examples": 10**12})
    assert 0 < record["counts"]["train"]["network_evaluations"] < 10**9


def test_the_budget_is_in_examples_and_counts_follow_it():
    once, twice = (smoke("gaussian", "csgm", {"method.effort": effort}) for effort in (1, 2))
    assert once["counts"]["train"]["network_evaluations"] == 16_000
    assert twice["counts"]["train"]["flops"] == 2 * once["counts"]["train"]["flops"]
    assert once["counts"]["sample"]["network_evaluations"] == 16 * (64 * 6 + 1)
    assert once["fresh_noise"] is True


@pytest.mark.parametrize("shape", [(6, 20), (20, 6), (8, 4, 3, 3)])
def test_muon_steps_each_kernel_along_its_own_polar_factor(shape):
    generator = torch.Generator().manual_seed(0)
    kernels = [torch.ones(shape, requires_grad=True) for _ in range(3)]
    gradients = [scale * torch.randn(shape, generator=generator) for scale in (1e-3, 1, 1e3)]
    for kernel, gradient in zip(kernels, gradients, strict=True):
        kernel.grad = gradient.clone()
    muon = Muon(kernels, torch.float32, decay=0.5)
    muon.param_groups[0]["lr"] = 0.1 / RATE
    muon.step()
    for kernel, gradient in zip(kernels, gradients, strict=True):
        left, _, right = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
        step = left.T @ ((0.95 - kernel.detach()) / 0.1).flatten(1) @ right.T
        assert (step - step.diag().diag()).abs().max() < 1e-3
        assert 0.65 < step.diag().min() <= step.diag().max() < 1.25
