import numpy as np
import pytest
import torch
from scipy.stats import kstest

from cipbench import Case, Problem, Quantity
from cipbench.interfaces.score import Reference
from cipbench.scores.built_in import BUILT_IN, ProblemsOwn
from cipbench.scores.ranks import rank, roughness, uniformity
from cipbench.scores.summary import reduced, summarise, values_of


class Bare(Problem):
    name, x, y_shape = "bare", Quantity((2,), offset=1.0), (1,)

    def simulate(self, cases): ...

    def scores(self, draws, x, y):
        return {"largest": draws.max()}


def scored(cases):
    values, metrics = [{} for _ in cases], {}
    for score in (cls() for cls in (ProblemsOwn, *BUILT_IN)):
        own = [values_of(score, case) for case in cases]
        values, metrics = list(map(dict.__or__, values, own)), metrics | reduced(score, own)
    return summarise(values, metrics)


def test_errors_by_hand():
    draws, x = np.array([[1.0, 2], [3, 2]]), np.array([2.0, 3])
    reference = Reference(draws, np.array([5.0, 7]), np.array([2.0, 0]))
    summary = scored(
        [Case(Bare(), draws, x, np.zeros(1), reference, None, np.random.default_rng(0))]
    )
    values = summary["metrics"]
    assert values["nrmse"] == pytest.approx(1 / 5)
    assert values["mean_error"] == pytest.approx(34**0.5 / 10)
    assert values["std_error"] == pytest.approx((2 - 2**0.5) / 2)
    assert values["energy_score"] == pytest.approx(2**0.5 - 1)
    assert summary["metrics"]["spread_skill"] == pytest.approx(3**0.5)
    assert summary["metrics"]["largest"] == 3
    assert summary["checks"]["misfit"] == summary["checks"]["roughness"] == "not run"


@pytest.mark.parametrize(("spread", "verdict"), [(1, "passed"), (0.7, "failed"), (1.4, "failed")])
def test_spread_skill_with_few_draws_and_a_constant_value(spread, verdict):
    rng, cases = np.random.default_rng(1), []
    for _ in range(1500):
        x, *draws = rng.normal(size=(5, 2)) * (1, 0)
        cases.append(Case(Bare(), spread * np.array(draws), x, np.zeros(1), None, None, rng))
    summary = scored(cases)
    expected = np.sqrt(5 / 4 * spread**2 / (1 + spread**2 / 4))
    assert summary["metrics"]["spread_skill"] == pytest.approx(expected, rel=0.04)
    assert summary["checks"]["spread"] == verdict
    assert summary["metrics"]["std_error"] is None


def test_ranks_are_uniform_even_with_ties():
    rng = np.random.default_rng(0)
    ranks = np.array([rank(rng.integers(2, size=4), rng) for _ in range(3000)])
    assert kstest(ranks, "uniform").pvalue > 0.01


@pytest.mark.parametrize("power", [0.5, 2.0])
def test_uniformity_matches_scipy(power):
    ranks = np.random.default_rng(0).random(64) ** power
    ours, theirs = uniformity(ranks), kstest(ranks, "uniform")
    assert ours["miss"] == pytest.approx(theirs.statistic)
    assert ours["p_value"] == pytest.approx(theirs.pvalue, rel=1e-3)


def test_roughness_by_hand():
    assert roughness(torch.tensor([[0, 1], [3, 1.0]])[None, ..., None]) == 1 + 4 + 9 + 0
