import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import cipbench
from cipbench import InputError
from cipbench.references import certify as certifying
from cipbench.references.stored import shipped_posterior
from cipbench.runs import certified
from cipbench.runs.plan import plan_task
from helpers import ROOT, made, rows, simulate, smoke

[GUIDE] = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/guides/references.md").read_text(), re.DOTALL
)
SMALL = """
import numpy as np
import cipbench

class Small(cipbench.Problem):
    name, x, y_shape, noise = "small", cipbench.Quantity((2,)), (2,), cipbench.GaussianNoise(0.5)

    def __init__(self, options=None):
        super().__init__(options)
        self.latents = cipbench.DifferentiableLatents(self, 2)

    def simulate(self, cases):
        return self.latents.simulate(cases)

    def forward(self, x):
        return x.clone()
"""


@pytest.fixture
def small(own_registry):
    Path("small.py").write_text(SMALL)
    cipbench.register("small.py")
    return "small"


def test_the_guides_field_matches_the_closed_form(own_registry):
    assert len(GUIDE.splitlines()) < 40
    Path("boreholes.py").write_text(GUIDE)
    cipbench.register("boreholes.py")
    [case] = cipbench.certify("boreholes", cases=1, output="out")
    assert case["certified"] and case["rhat"] < 1.01 and case["ess"] >= 400
    problem = plan_task("boreholes", "cpu", {}).problem
    basis = problem.latents.fields(torch.eye(1024).double())
    B, J = basis.flatten(1).numpy().T, problem.forward(basis).flatten(1).numpy().T / 0.05
    covariance, y = (
        np.linalg.inv(np.eye(1024) + J.T @ J),
        np.float32(simulate(problem, 1, "test").y[0]),
    )
    mean, std = B @ covariance @ J.T @ y.ravel() / 0.05, np.sqrt(np.diag(B @ covariance @ B.T))
    ours = shipped_posterior(problem, Path("out"), y).moments()
    # In standard errors of the 1,536 draws behind them, were those independent.
    for error in ((ours[0].ravel() - mean) / std, (ours[1].ravel() / std - 1) * 2**0.5):
        assert np.sqrt(1536 * np.mean(error**2)) < 1.4


def test_references_are_made_on_first_need_once_and_follow_the_noise(small, monkeypatch):
    calls, make = [], certifying.certify_case
    monkeypatch.setattr(certified, "certify_case", lambda *given: calls.append(1) or make(*given))
    assert [case["source"] for case in cipbench.certify(small, cases=2)] == ["made"] * 2
    record = smoke(small, "collapsed", {"problem.cases": 3})
    assert len(calls) == 3 and record["metrics"]["excess_crps"] == pytest.approx(
        2**0.5 - 1, abs=0.15
    )
    assert not made(smoke(small, "collapsed", {"problem.cases": 3}))
    cipbench.clean()
    assert {case["source"] for case in cipbench.certify(small, cases=3)} == {"store"}
    noisier = {"problem.cases": 1, "problem.test_noise_scale": 4, "problem.draws": 512}
    assert cipbench.draws(smoke(small, "reference", noisier)).std(1) == pytest.approx(
        0.8**0.5, rel=0.12
    )
    assert smoke(small, "prior", {"problem.certify": 0})["metrics"]["excess_crps"] is None
    assert len(calls) == 4


def test_a_case_that_fails_is_named_and_has_none(small, cli, monkeypatch):
    explore, y = certifying.explore, simulate(plan_task(small, "cpu", {}).problem, 10, "test").y

    def stuck_on_one(latents, measured, *rest):
        trace = explore(latents, measured, *rest)
        trace.z[:, : 16 * np.allclose(measured, y[4])] += 1
        return type(trace)(trace.z)

    monkeypatch.setattr(certifying, "explore", stuck_on_one)
    code, out, err = cli("certify --problem small --cases 10")
    assert code == 1 and "9 of 10" in out and "No reference for test case 4: R-hat 1." in err
    record = smoke(small, "gaussian", {"problem.cases": 10})
    assert [value is None for value in record["per_case"]["excess_crps"]] == [
        i == 4 for i in range(10)
    ]
    assert rows()[0]["rank"] == 1 and "Left out: case 4." in cipbench.leaderboard()


def test_a_further_process_makes_the_same_references(small, monkeypatch):
    class Finished(subprocess.Popen):
        def __init__(self, *arguments, **named):
            super().__init__(*arguments, **named)
            self.wait()

    alone = cipbench.certify(small, cases=3, store="alone")
    calls, make = [], certifying.certify_case
    monkeypatch.setattr(certified, "certify_case", lambda *given: calls.append(1) or make(*given))
    monkeypatch.setattr(certified.subprocess, "Popen", Finished)
    monkeypatch.setattr(certified, "_cores", lambda: 2)
    shared = cipbench.certify(small, cases=3)
    assert [case["rhat"] for case in shared] == [case["rhat"] for case in alone] and len(calls) == 1


def test_what_certify_refuses_or_skips(cli):
    np.savez(
        "p.npz",
        x=np.random.default_rng(0).random((40, 2)),
        y=np.random.default_rng(1).random((40, 2)),
    )
    with pytest.raises(InputError, match="no density"):
        cipbench.certify("pairs", settings={"problem.path": "p.npz"})
    assert cli("certify --problem heat --cases 0")[0] == 2
    code, out, _ = cli("certify --problem heat --cases 2 --json")
    assert code == 0 and [case["source"] for case in json.loads(out)] == ["problem"] * 2
