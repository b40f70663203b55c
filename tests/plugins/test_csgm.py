import itertools
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import cipbench
from cipbench.interfaces.meter import Meter
from cipbench.learning import training
from cipbench.learning.diffusion import matching_loss, noise_levels, solve
from cipbench.learning.state import TrainingState
from helpers import smoke


def test_the_solver_is_of_second_order_on_a_gaussian():
    def error(steps):
        sigmas = noise_levels(20, 0.1, steps)
        end = solve(lambda x, sigma: x / (1 + sigma**2), torch.ones(1, 1).double(), sigmas)
        return abs(float(end) * np.sqrt((1 + 20**2) * (1 + 0.1**2)) - 1)

    assert error(40) < 0.005
    assert error(40) / error(80) == pytest.approx(4, rel=0.15)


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


def test_the_unet_learns_from_the_measurement():
    settings = {
        "method.network": "unet",
        "method.width": 16,
        "method.batch": 32,
        "method.examples": 16_000,
    }
    record = smoke("heat", "csgm", settings, split="validation")
    assert record["diagnostics"]["layout"] == "grid"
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
