import json

import numpy as np
import pytest
import torch

import cipbench
from cipbench_controls import gaussian
from cipbench_heat import Heat
from helpers import smoke


def test_on_heat_each_fault_fails_a_check_and_ranks_below_a_brief_csgm():
    methods = ["csgm", "reference", "prior", "collapsed", "shuffled"]
    sizes = {"problem.cases": 32, "problem.draws": 128, "problem.reference_draws": 128}
    cipbench.run(
        "heat",
        methods,
        settings=sizes | {"csgm.examples": 200_000, "csgm.batch": 256},
        split="validation",
    )
    rows = {row["method"]: row for row in json.loads(cipbench.leaderboard(format="json"))}
    assert set(rows["reference"]["checks"].values()) == {"passed"}
    for method, check in {
        "prior": "misfit",
        "collapsed": "spread",
        "shuffled": "roughness",
    }.items():
        assert rows[method]["checks"][check] == "failed"
        assert rows[method]["interval"]["low"] > rows["csgm"]["interval"]["high"]
    assert rows["prior"]["checks"]["spread"] == rows["shuffled"]["checks"]["spread"] == "passed"


@pytest.mark.parametrize("problem", ["heat", "slcp"])
def test_gaussian_is_the_conditional_of_the_joint_covariance(problem):
    settings = {"problem.pairs": 3000}
    pairs = cipbench.export(problem, settings=settings)
    x, y = pairs["x_train"].astype(float), pairs["y_train"].astype(float)
    if problem == "heat":  # the known noise, in closed form
        y = Heat().forward(torch.tensor(x)).numpy()
    x, y, measured = x.reshape(3000, -1), y.reshape(3000, -1), pairs["y_test"][0]
    joint, size = np.cov(x.T, y.T), x.shape[1]
    gain = np.linalg.solve(
        joint[size:, size:] + (problem == "heat") * np.eye(y.shape[1]), joint[size:, :size]
    )
    mean = x.mean(0) + (measured.ravel() - y.mean(0)) @ gain
    covariance = joint[:size, :size] - joint[:size, size:] @ gain
    draws = cipbench.sample(problem, "gaussian", measured, 20_000, settings=settings).reshape(
        20_000, -1
    )
    assert draws.mean(0) == pytest.approx(mean, abs=0.05)
    assert np.linalg.norm(np.cov(draws.T) - covariance) < 0.05 * np.linalg.norm(covariance)


def test_gaussian_keeps_the_variance_that_its_rank_leaves_out(monkeypatch):
    whole = smoke("heat", "gaussian")
    monkeypatch.setattr(gaussian, "MAX_RANK", 30)
    cut = smoke("heat", "gaussian", fresh=True)
    assert cut["metrics"]["spread_skill"] == pytest.approx(
        whole["metrics"]["spread_skill"], rel=0.03
    )
