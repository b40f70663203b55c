import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist

import cipbench
from cipbench.support import progress
from cipbench_csgm.langevin import anneal, largest_distance, level_count, step_size
from cipbench_csgm.ncsnv2 import InstanceNormPlus, NCSNv2
from helpers import plan

HEAT, HELMHOLTZ = np.geomspace(15, 1e-3, 125), np.geomspace(50, 1e-2, 256)


@pytest.mark.parametrize(("size", "count"), [("small", 29_694_083), ("large", 83_445_379)])
def test_parameter_counts(size, count):
    with torch.device("meta"):
        assert sum(weight.numel() for weight in NCSNv2(3, 3, 128, size).parameters()) == count


def test_instance_norm_plus_follows_its_formula():
    norm, h = InstanceNormPlus(6), torch.randn(2, 6, 5, 4) + torch.randn(2, 6, 1, 1)
    means = h.mean((2, 3), keepdim=True)
    m = (means - means.mean(1, keepdim=True)) / means.std(1, keepdim=True, correction=0)
    a, gamma = norm.a[:, None, None], norm.gamma[:, None, None]
    assert torch.allclose(
        norm(h), gamma * (torch.nn.functional.instance_norm(h) + a * m), atol=1e-3
    )


def test_derived_settings():
    assert (level_count(15, 1e-3, 28**2), level_count(50, 1e-2, 64**2)) == (123, 254)
    assert (f"{step_size(HEAT, 5):.1e}", f"{step_size(HELMHOLTZ, 5):.2e}") == (
        "1.1e-07",
        "5.69e-06",
    )
    points = torch.rand(3000, 1, 3, 2, generator=torch.Generator().manual_seed(0))
    assert largest_distance(points) == pytest.approx(pdist(points.flatten(1)).max(), rel=1e-5)


@pytest.mark.parametrize(
    ("sigmas", "epsilon", "sd"), [(HEAT, 1e-7, 0.109), (HELMHOLTZ, 5.7e-6, 0.106)]
)
def test_langevin_with_an_exact_gaussian_score(sigmas, epsilon, sd):
    generator = torch.Generator().manual_seed(0)
    x = anneal(
        lambda x, s: -x / (0.1**2 + s**2), (100_000,), sigmas.tolist(), 5, epsilon, generator
    )
    assert float(x.std()) == pytest.approx(sd, abs=0.001)


def test_the_paper_preset_is_table_a1():
    cell = plan("heat", "csgm-ncsn", "paper")
    fit, sample = cell.fit_options, cell.sample_options
    assert (fit.size, fit.width, fit.levels, fit.sigma_max, fit.sigma_min) == (
        "large",
        128,
        125,
        15,
        1e-3,
    )
    assert (fit.learning_rate, fit.batch, fit.examples / fit.batch) == (1e-5, 128, 4e5)
    assert (sample.steps, sample.step_size) == (5, 0.1e-6)


def test_the_paper_network_takes_real_steps_and_says_how_long_sampling_takes(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LONG_WAIT", 0)
    few = {
        "problem.pairs": 16,
        "problem.cases": 1,
        "problem.draws": 2,
        "method.examples": 4,
        "method.batch": 2,
        "method.levels": 2,
        "method.steps": 1,
    }
    draws = cipbench.sample(
        "heat", "csgm-ncsn", np.zeros((28, 28)), 2, preset="paper", settings=few
    )
    assert draws.std() > 0
    assert "Sampling will take about" in capsys.readouterr().err
