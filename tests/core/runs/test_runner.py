import json
import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import cipbench
from cipbench import InputError, Method, Options
from cipbench.store.records import read_records
from cipbench_controls.prior import Prior
from cipbench_toy.gaussian import Gaussian
from helpers import COMMAND, install, made, process, smoke

STORE = Path(".cipbench")


class Shrink(Method):
    """The exact answer to the gaussian problem, with options that spoil it."""

    name = "shrink"

    class FitOptions(Options):
        gain: float = 0.5

    class SampleOptions(Options):
        spread: float = 1.0

    def fit(self, data, rng):
        self.gain = self.fit_options.gain

    def sample(self, y, draws, rng):
        return rng.normal(self.gain * y, self.sample_options.spread * 0.05**0.5, (draws, 10))


class Faulty(Shrink):
    name = "faulty"

    class SampleOptions(Options):
        fault: str = ""

    def sample(self, y, draws, rng):
        match self.sample_options.fault:
            case "shape":
                return np.zeros((10, draws))
            case "nan":
                return np.full((draws, 10), np.nan)
            case "peek":
                return self.problem.reference(y).sample(draws, rng)
        raise ZeroDivisionError("oops")


class Student(Shrink):
    name, builds_on, needs = "student", "prior", frozenset({"forward"})

    def fit(self, data, rng):
        self.gain = float(len(self.base.examples) == len(data.x)) / 2
        self.problem.forward(torch.ones(7, 10, requires_grad=True)).sum().backward()
        self.problem.log_likelihood(torch.ones(3, 10), torch.ones(10))


class PartlyKnown(Gaussian):
    name = "partly-known"

    def reference(self, y):
        return super().reference(y) if y[0] > 0 else None


def test_a_record_keeps_the_contract():
    record = smoke("gaussian", Shrink, seed=3)
    head = {
        "format": 2,
        "track": "pairs",
        "problem": "gaussian",
        "method": "shrink",
        "label": "shrink",
    }
    assert (
        record.items()
        >= (head | {"preset": "smoke", "seed": 3, "split": "test", "status": "ok"}).items()
    )
    metrics = "nrmse mean_error std_error energy_score energy_distance crps spread_skill"
    metrics += " excess_crps multiscale_crps excess_misfit coverage_90 psnr ssim mmd"
    metrics += " sliced_wasserstein spectrum_error"
    assert set(record["metrics"]) == set(metrics.split())
    assert set(record["seconds"]) == {
        "simulate",
        "reference",
        "compile",
        "train",
        "sample",
        "score",
    }
    assert record["checks"] == {"spread": "passed", "misfit": "passed", "roughness": "not run"}
    assert record["fresh_noise"] is False
    assert record in read_records(STORE)
    assert {r["method"] for r in read_records(STORE)} == {"shrink", "reference", "prior"}


def test_each_change_remakes_only_the_phases_that_it_touches():
    first = smoke("gaussian", Shrink)
    again = smoke("gaussian", Shrink)
    assert made(again) == set()
    assert (again["seconds"], again["metrics"]) == (first["seconds"], first["metrics"])
    assert len(read_records(STORE)) == 3
    assert made(smoke("gaussian", Shrink, {"method.spread": 2})) == {"sample", "score"}
    assert made(smoke("gaussian", Shrink, {"problem.draws": 8})) == {"sample", "score"}
    assert "train" not in made(smoke("gaussian", Shrink, split="validation"))
    assert "train" not in made(smoke("gaussian", Shrink, {"problem.cases": 3}))
    assert made(smoke("gaussian", Shrink, {"shrink.gain": 0.4})) == {"train", "sample", "score"}
    assert made(smoke("gaussian", Shrink, {"problem.pairs": 99})) == {"train", "sample", "score"}
    other_seed = smoke("gaussian", Shrink, seed=1)
    assert made(other_seed) == {"train", "sample", "score"}
    assert other_seed["metrics"] != first["metrics"]
    fresh = smoke("gaussian", Shrink, fresh=True)
    assert (len(made(fresh)), fresh["metrics"]) == (5, first["metrics"])


def test_a_timed_row_belongs_to_its_thread_count_but_sample_takes_any_fit():
    threads = torch.get_num_threads()
    smoke("gaussian", Shrink)
    try:
        torch.set_num_threads(threads + 1)
        cipbench.sample("gaussian", Shrink, np.zeros(10), 2, preset="smoke")
        assert len(list(STORE.glob("fits/*"))) == 3
        assert made(smoke("gaussian", Shrink)) == {"train", "sample", "score"}
    finally:
        torch.set_num_threads(threads)


def test_a_record_holds_the_command_that_repeats_it(cli):
    record = smoke("gaussian", "direct", {"method.width": 8, "problem.cases": 3}, seed=2, label="x")
    _, out, _ = cli(" ".join(shlex.split(record["command"])[1:]) + " --json")
    [repeated] = json.loads(out)
    assert (repeated["id"], made(repeated)) == (record["id"], set())


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("shape", "expected (64, 10)"),
        ("nan", "NaN"),
        ("peek", "needs"),
        ("", "oops (test_runner.py"),
    ],
)
def test_a_broken_method_fails_in_the_open_and_the_rest_go_on(fault, cause):
    broken, sound = cipbench.run(
        "gaussian", [Faulty, Shrink], preset="smoke", settings={"faulty.fault": fault}
    )
    assert (broken["status"], sound["status"]) == ("failed", "ok")
    assert cause in broken["error"]
    assert set(broken["metrics"].values()) == {None}
    assert "RUN FAILED" in cipbench.leaderboard()


def test_a_base_fit_is_made_and_charged_and_solves_are_counted(clock, monkeypatch):
    def slow(self, data, rng, fit=Prior.fit):
        clock.now += 100
        self.meter.counts["network_evaluations"] += 5
        fit(self, data, rng)

    monkeypatch.setattr(Prior, "fit", slow)
    record = smoke("gaussian", Student)
    assert record["metrics"]["mean_error"] < 0.2
    assert record["seconds"]["train"] == 100
    counts = record["counts"]["train"]
    assert (counts["forward_solves"], counts["adjoint_solves"], counts["flops"]) == (10, 7, None)
    assert counts["network_evaluations"] == 5


def test_an_impossible_pair_is_refused_before_any_work():
    with pytest.raises(InputError, match="'student' needs a differentiable forward map"):
        cipbench.run(["gaussian", "slcp"], Student)
    assert not STORE.exists()


def test_where_only_some_cases_have_a_reference_the_multiscale_crps_ranks():
    known = sum(
        v is not None
        for v in smoke(PartlyKnown, Shrink, {"problem.certify": 0})["per_case"]["std_error"]
    )
    rows = json.loads(cipbench.leaderboard(format="json"))
    assert [(r["method"], r["rank"]) for r in rows] == [
        ("shrink", 1),
        ("prior", None),
        ("reference", None),
    ]
    assert rows[0]["ranked_by"] == "multiscale_crps"
    assert f"Only {known} of the cases" in cipbench.leaderboard()


def test_a_slow_method_gets_a_smaller_table_with_anchors_of_its_own():
    class Slow(Shrink):
        name, presets = "slow", {"smoke": {"problem.cases": 7, "problem.draws": 5}}

    cipbench.run("gaussian", [Slow, Shrink], preset="smoke", settings={"problem.draws": 9})
    rows = {
        (r["method"], r["cases"], r["draws"])
        for r in json.loads(cipbench.leaderboard(format="json"))
    }
    assert rows == {(m, 7, 9) for m in ("slow", "prior", "reference")} | {
        (m, 16, 9) for m in ("shrink", "prior", "reference")
    }


PLUGIN = """
import numpy as np
from cipbench import Method, hookimpl
class Constant(Method):
    name = "constant"
    def sample(self, y, draws, rng):
        return np.full((draws, 10), VALUE)
@hookimpl
def cipbench_methods():
    return [Constant]
"""


def test_an_edit_to_an_installed_plugin_is_never_answered_from_the_store(tmp_path):
    np.save("y.npy", np.zeros(10))
    for value in (1, 22):
        install(tmp_path / "site", "constant", PLUGIN.replace("VALUE", str(value)))
        line = "sample --problem gaussian --method constant --preset smoke --measurements y.npy"
        process(f"{line} --output x.npy", tmp_path / "site", check=True)
        assert (np.load("x.npy") == value).all()
    assert len(list(STORE.glob("fits/*"))) == 2


def test_a_killed_run_resumes_and_shares_its_store_with_a_rival():
    line = "run --problem heat --method csgm --preset smoke --set problem.cases=150 --json"
    with subprocess.Popen([*COMMAND, *line.split()], stderr=subprocess.DEVNULL) as victim:
        while not list(STORE.glob("draws/*.partial/00002.npz")) and victim.poll() is None:
            time.sleep(0.005)
        victim.send_signal(signal.SIGKILL)
    [piece] = STORE.glob("draws/*.partial/00002.npz")
    written = piece.stat().st_mtime_ns
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    env = os.environ | {"OMP_WAIT_POLICY": "PASSIVE"}
    rivals = [subprocess.Popen([*COMMAND, *line.split()], env=env, **pipes) for _ in range(2)]
    records = [json.loads(rival.communicate()[0])[0] for rival in rivals]
    unbroken = smoke("heat", "csgm", {"problem.cases": 150}, store="other")
    assert records[0]["per_case"] == records[1]["per_case"] == unbroken["per_case"]
    assert (piece.parent.with_suffix("") / piece.name).stat().st_mtime_ns == written
    assert len(read_records(STORE)) == 3


def test_several_fresh_seeds_share_their_data(cli):
    line = (
        "run --problem gaussian --method gaussian --preset smoke --seed 1 --seed 2 --fresh --json"
    )
    _, out, err = cli(line)
    assert [record["seed"] for record in json.loads(out)] == [1, 2]
    assert err.count("train pairs of gaussian") == 1
