import itertools
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import cipbench
from cipbench.diffusion import (
    Denoiser,
    LinearPath,
    VarianceExploding,
    ancestral_step,
    dpm_solver,
    matching_loss,
)
from cipbench.interfaces.meter import Meter
from cipbench.learning.networks.blocks import Design
from cipbench.learning.networks.network import DenseNet
from cipbench.learning.training import trainer as training
from cipbench.learning.training.state import TrainingState
from helpers import fit_in_memory, plan, smoke
from timing import training_pairs


@pytest.mark.parametrize("path", [VarianceExploding(), LinearPath()])
def test_the_solver_is_of_second_order_on_a_gaussian(path):
    def error(steps):
        times = path.times(3, 0.1, steps)
        start = path.alpha(times[0]) * torch.ones(1, 1).double()
        end = dpm_solver(
            lambda z, t: z / path.alpha(t) / (1 + path.ratio(t) ** 2), start, times, path
        )
        return abs(float(end) * np.sqrt((1 + 3**2) * (1 + 0.1**2)) - 1)

    assert error(80) < 0.001
    assert error(160) / error(320) == pytest.approx(4, rel=0.15)


def test_one_denoiser_serves_every_path():
    denoiser = Denoiser(DenseNet(3, 3, 1, Design(8, 1, Denoiser.STYLE_SIZE), 0), 0.5)
    torch.nn.init.normal_(denoiser.network.head.weight)
    z, noise, context = torch.randn(5, 3), torch.randn(5, 3), torch.randn(1, 8)
    expected = denoiser(z + 3 * noise, torch.tensor([3.0]), context)
    denoiser.path = LinearPath()
    found = denoiser(0.25 * z + 0.75 * noise, torch.tensor([0.75]), context)
    assert torch.allclose(found, expected, atol=1e-5)


def test_an_ancestral_step_undoes_the_noise_that_it_spans():
    generator = torch.Generator().manual_seed(0)
    z = torch.randn(200_000, 1, generator=generator)
    lower = ancestral_step(z + 2 * torch.randn(z.shape, generator=generator), z, 2, 1, generator)
    assert float((lower - z).std()) == pytest.approx(1, rel=0.01)


def test_the_loss_of_the_ideal_denoiser_is_the_posterior_variance():
    generator = torch.Generator().manual_seed(0)
    x, sigma = torch.randn(20_000, 4, generator=generator), torch.full((20_000,), 2.0)
    loss = matching_loss(lambda noisy, _: noisy / 5, x, sigma, sigma, generator)
    assert float(loss) == pytest.approx(2 * 4 / 5, rel=0.02)


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_csgm_recovers_the_gaussian_posterior(precision):
    y = np.random.default_rng(0).normal(0, 0.2**0.5, (4, 10))
    settings = {
        "method.examples": 300_000,
        "method.width": 64,
        "method.depth": 2,
        "method.precision": precision,
    }
    draws = cipbench.sample("gaussian", "csgm", y, 4000, settings=settings)
    assert np.sqrt(np.mean((draws.mean(1) - y / 2) ** 2)) < 0.1 * 0.05**0.5
    for case in draws:
        assert np.cov(case.T) / 0.05 == pytest.approx(np.eye(10), abs=0.15)


def test_flow_matching_has_the_papers_loss_and_learns_the_gaussian_posterior():
    fit = {"method.examples": 150_000, "method.width": 64, "method.depth": 2, "method.steps": 16}
    cell = plan("gaussian", "flow-matching", settings=fit | {"method.precision": "float32"})
    method = fit_in_memory(cell, training_pairs("gaussian", 10_000))
    draws = method.sample(np.full(10, 0.4, np.float32), 2000, np.random.default_rng(0))
    assert (draws.mean(), draws.var(0).mean()) == pytest.approx((0.2, 0.05), rel=0.15)

    model, (z, y) = method.pipeline.model, torch.randn(2, 50, 10)
    generator, unit = torch.Generator().manual_seed(0), model.options.sigma_typical
    t = torch.special.ndtr(torch.randn(50, 1, generator=generator)).clamp(1e-3, 1 - 1e-3)
    e = unit * torch.randn(50, 10, generator=generator)
    mixed, context = (1 - t) * z + t * e, model.denoiser.network.embed(y)
    velocity = (mixed - model.denoiser(mixed / (1 - t), (unit * t / (1 - t))[:, 0], context)) / t
    expected = (velocity - (e - z)).square().mean().item()
    assert model.loss(z, y, generator.manual_seed(0)).item() == pytest.approx(expected, rel=1e-3)


def test_the_unet_learns_from_the_measurement():
    settings = {
        "method.network": "unet",
        "method.width": 16,
        "method.batch": 32,
        "method.examples": 16_000,
    }
    record = smoke("heat", "csgm", settings, split="validation")
    assert record["diagnostics"]["network"] == "unet"
    assert record["metrics"]["mean_error"] < 0.3  # the prior's is 0.5


def test_the_student_follows_its_teacher_and_pays_for_it():
    settings = {"csgm.examples": 100_000, "csgm.width": 64, "csgm.depth": 2, "problem.draws": 256}
    teacher = smoke("gaussian", "csgm", settings | {"method.steps": 32})
    student = smoke(
        "gaussian", "csgm-fast", settings | {"method.examples": 16_000, "method.batch": 64}
    )
    assert len(list(Path(".cipbench/fits").iterdir())) == 4  # with two anchors
    assert student["seconds"]["train"] > teacher["seconds"]["train"]
    assert student["counts"]["sample"]["network_evaluations"] == 16 * 256 * 2
    for name in ("mean_error", "std_error"):
        assert student["metrics"][name] < 1.5 * teacher["metrics"][name]


def test_the_teacher_leaves_the_student_part_of_a_wall_clock_budget(monkeypatch):
    ticks = itertools.count()  # a clock that moves by a second at each reading
    monkeypatch.setattr(Meter, "_now", lambda _: float(next(ticks)))
    monkeypatch.setattr(training, "time", SimpleNamespace(monotonic=lambda: float(next(ticks))))
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", np.inf)
    steps, advance = Counter(), TrainingState.advance
    monkeypatch.setattr(TrainingState, "advance", lambda s: steps.update([s]) or advance(s))
    smoke("gaussian", "csgm-fast", {"method.seconds": 200, "method.examples": 10**5})
    assert list(steps.values())[-1] > 50
