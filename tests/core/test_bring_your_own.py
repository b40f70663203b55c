import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import cipbench
from cipbench import InputError
from cipbench.registry import registry
from helpers import process, smoke

PLUGIN = """
import numpy as np
import cipbench

class Half(cipbench.Method):
    name = "half"
    def sample(self, y, draws, rng):
        return y / 2 + 0.05**0.5 * rng.standard_normal((draws, *y.shape))

class Bias(cipbench.Score):
    name = "bias"
    def __call__(self, draws, x, y, problem):
        return (draws.mean(0) - x).mean()

class Broken(cipbench.Score):
    name = "broken"
    def __call__(self, draws, x, y, problem):
        draws[:] = 0
        return 1 / 0
"""


pytestmark = pytest.mark.usefixtures("own_registry")


def rows():
    return {row["name"]: row for row in json.loads(cipbench.leaderboard(format="json"))}


def test_new_packages_install_conform_and_reach_a_leaderboard(cli):
    for kind, name in (("method", "my-sampler"), ("problem", "decay")):
        assert cli(f"new {kind} {name}")[0] == 0
    assert len(Path("my-sampler/my_sampler_method.py").read_text().splitlines()) <= 40
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", "site", "./my-sampler", "./decay"], check=True)
    tests = [sys.executable, "-m", "pytest", "-q", "my-sampler", "decay"]
    subprocess.run(tests, check=True, env=os.environ | {"PYTHONPATH": "site"})
    done = process("run --problem decay --method my-sampler --preset smoke", Path("site"))
    assert done.returncode == 0, done.stderr
    assert list(rows()) == ["my-sampler", "prior"]
    for line in ("new method my-sampler", "new method csgm", "new method ../up", "new score s"):
        assert cli(line)[0] == 2


def test_a_single_file_adds_a_method_and_scores(cli):
    Path("mine.py").write_text(PLUGIN)
    line = "run --plugin mine.py --problem gaussian --method half --preset smoke --json"
    code, out, err = cli(line)
    [record] = json.loads(out)
    assert code == 0 and "The score 'broken' failed" in err and "mine.py, line" in err
    assert abs(record["metrics"]["bias"]) < 0.06 and "broken" not in record["metrics"]
    assert record["metrics"]["spread_skill"] == pytest.approx(1, abs=0.15)
    assert "--plugin mine.py" in record["command"] and "bias" in cipbench.leaderboard()
    assert all(json.loads(cli(line)[1])[0]["reused"].values())
    Path("mine.py").write_text(PLUGIN.replace("y / 2", "y / 2 + 1"))
    assert json.loads(cli(line)[1])[0]["metrics"]["bias"] == pytest.approx(1, abs=0.06)
    Path("mine.py").write_text(PLUGIN.replace("0.05**0.5", "0"))
    code, out, _ = cli("check --plugin mine.py --method half")
    assert code == 1 and "ignore the seed" in out


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("1 +", "SyntaxError"),
        ("x = 1", "defines no Method"),
        (PLUGIN.replace('"half"', '"csgm"'), "taken"),
    ],
)
def test_a_bad_plugin_file(source, message, cli):
    Path("mine.py").write_text(source)
    code, _, err = cli("list --plugin mine.py")
    assert code == 2 and message in err


def test_objects_go_straight_to_run_and_are_never_stale():
    class Shifted(cipbench.Method):
        name = "shifted"

        def __init__(self, shift):
            self.shift = [shift]

        def sample(self, y, draws, rng):
            return y / 2 + self.shift[0] + rng.standard_normal((draws, *y.shape))

    cls = registry().problem("gaussian")
    problem = cls(cls.Options(cases=7))
    near, far = (smoke(problem, Shifted(shift)) for shift in (0, 5))
    assert len(near["per_case"]["nrmse"]) == 7
    assert far["metrics"]["nrmse"] > 5 * near["metrics"]["nrmse"]
    with pytest.raises(InputError, match="not a subclass of Method"):
        smoke("heat", object())


@pytest.fixture
def exact():
    pairs = cipbench.export("heat", preset="smoke")
    return cipbench.sample("heat", "reference", pairs["y_test"], 64, preset="smoke"), pairs


def test_exact_draws_land_on_the_reference_row(exact, cli):
    draws, pairs = exact
    np.save("c.npy", draws)
    np.save("f.npy", np.asfortranarray(draws, ">f8"))
    np.savez_compressed("z.npz", anything=draws, fingerprint=pairs["fingerprint"])
    for name, extra in (("c.npy", "--sample-seconds 3"), ("f.npy", ""), ("z.npz", "")):
        assert cli(f"score --problem heat --preset smoke --name {name} {name} {extra}")[0] == 0
    found = rows()
    for name in ("c.npy", "f.npy", "z.npz"):
        assert found[name]["metrics"] == found["reference"]["metrics"]
    assert (found["c.npy"]["seconds"]["sample"], found["f.npy"]["seconds"]["sample"]) == (3, None)
    assert "(3.0)" in cipbench.leaderboard() and "self-reported" in cipbench.leaderboard()


def test_draws_that_are_refused(exact, cli):
    draws, _ = exact
    for wrong in (
        draws.swapaxes(0, 1),
        draws[:9],
        draws[:, :1],
        draws[:, 0],
        np.moveaxis(draws, 1, 3),
    ):
        with pytest.raises(InputError, match=r"expected .* \(16, draws, 28, 28\)"):
            cipbench.score("heat", "n", wrong, preset="smoke")
    np.savez("other.npz", draws=draws, fingerprint="abc")
    np.save("cut.npy", draws)
    os.truncate("cut.npy", 10**6)
    draws[3, 2, 1, 0] = np.nan
    np.save("nan.npy", draws)
    np.save("object.npy", np.array([None]))
    for name, words in {
        "other.npz": "made for other cases",
        "cut.npy": "not a whole",
        "nan.npy": "case 3 has NaN",
        "object.npy": "of real numbers",
        "absent.npy": "Cannot read",
    }.items():
        code, _, err = cli(f"score --problem heat --preset smoke --name n {name}")
        assert code == 2 and words in err
    assert not Path(".cipbench/records").exists()


def test_a_file_of_draws_is_never_held_whole():
    draws = np.random.default_rng(0).random((400, 16, 28, 28), np.float32)
    np.savez("d.npz", draws=draws)
    settings = {"problem.cases": 400, "problem.draws": 16, "problem.reference_draws": 2}
    smoke("heat", "prior", settings)
    tracemalloc.start()
    cipbench.score("heat", "n", "d.npz", preset="smoke", settings=settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < draws.nbytes / 2


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(registry().method("sbi"), "depends_on", ("not-installed",))
    with pytest.raises(InputError, match=r"pip install '\.\[sbi\]'"):
        smoke("heat", "sbi")
