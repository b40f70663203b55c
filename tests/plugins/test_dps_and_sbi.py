from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import cipbench
from helpers import smoke


def test_dps_follows_the_formula_for_a_gaussian_prior():
    """There D is linear, so the mean and variance of the whole sampler have a recursion."""
    y, noise, weight = np.full(10, 0.4), 0.1, 0.7
    fit = {"method.examples": 300_000, "method.width": 64, "method.depth": 1, "method.batch": 256}
    settings = fit | {"method.steps": 48, "method.weight": weight}
    [draws] = cipbench.sample("gaussian", "dps", y, 4000, settings=settings | {"problem.cases": 2})
    sigmas = np.linspace(12 ** (1 / 7), 0.01 ** (1 / 7), 48) ** 7 * 0.1**0.5
    mean, variance = 0.0, sigmas[0] ** 2
    for sigma, lower in pairwise(sigmas):
        shrink, step, kept = 0.1 / (0.1 + sigma**2), sigma**2 - lower**2, (lower / sigma) ** 2
        pull = weight * step * shrink / noise
        slope = shrink + kept * (1 - shrink) - pull * shrink
        mean, variance = slope * mean + pull * y[0], slope**2 * variance + kept * step
    assert draws.mean() == pytest.approx(mean, abs=0.015)
    assert draws.var(0).mean() == pytest.approx(variance, rel=0.08)


def test_a_sweep_of_the_weight_trains_once_and_counts_solves():
    Path("s.yaml").write_text(
        "{preset: smoke, split: validation, problems: heat, methods: [gaussian, "
        "{name: dps, options: {examples: 150000, width: 64, steps: 24, weight: [0, 1]}}]}"
    )
    gaussian, unguided, guided = cipbench.run_suite("s.yaml")
    assert len(list(Path(".cipbench/fits").iterdir())) == 5  # with the prior and two anchors
    solves = guided["counts"]["sample"]
    assert solves["forward_solves"] == solves["adjoint_solves"] == 16 * 64 * 23
    distances = [record["metrics"]["energy_distance"] for record in (guided, gaussian, unguided)]
    assert distances == sorted(distances)


@pytest.mark.parametrize("algorithm", ["fmpe", "npse", "npe"])
def test_sbi_learns_from_the_measurement(algorithm):
    options = {"algorithm": algorithm, "examples": 100_000, "depth": 2, "learning_rate": 5e-3}
    settings = {f"method.{key}": value for key, value in options.items()}
    record = smoke("gaussian", "sbi", settings | {"problem.cases": 4, "problem.draws": 128})
    assert record["status"] == "ok", record["error"]
    assert record["metrics"]["mean_error"] < 0.5  # the prior's is 1
    assert record["metrics"]["std_error"] < 0.3
    assert [path.name for path in Path().iterdir()] == [".cipbench"]
