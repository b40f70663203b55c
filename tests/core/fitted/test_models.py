import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import cipbench
from cipbench import InputError
from cipbench.fitted.familiarity import Familiarity
from cipbench.runs.plan import plan_task
from helpers import DATA, process, simulate


def test_a_model_folder_needs_neither_data_nor_store(cli):
    assert "held-out cases" in cli("fit --problem heat --method csgm --preset smoke --output m")[1]
    y = cipbench.export("heat", preset="smoke")["y_test"][:3] * [[[1]], [[1]], [[1000]]]
    expected = cipbench.sample("heat", "csgm", y, 20, preset="smoke", seed=0)
    shutil.rmtree(".cipbench")
    Path("far").mkdir()
    Path("m").rename("far/model")
    np.save("far/y.npy", y)
    done = process("sample --model model --measurements y.npy --draws 20 --output d.npy", cwd="far")
    assert "1 of 3 measurements are unlike the training data (cases 2)" in done.stderr
    assert np.array_equal(np.load("far/d.npy"), expected)
    assert np.allclose(np.load("far/d.mean.npy"), expected.mean(1), atol=1e-5)
    assert np.allclose(np.load("far/d.std.npy"), expected.std(1, ddof=1), atol=1e-5)
    report = json.loads(Path("far/d.report.json").read_text())
    assert report["familiar"] == [True, True, False]
    assert 0.5 < report["calibration"]["metrics"]["spread_skill"] < 1.5
    assert not Path("far/.cipbench").exists()

    arguments = {"model": "far/model", "measurements": y, "draws": 20}
    assert not np.array_equal(cipbench.sample(**arguments, settings={"method.steps": 3}), expected)
    with pytest.raises(InputError, match="affects the fit"):
        cipbench.sample(**arguments, settings={"method.width": 8})
    Path("far/model/fit/weights.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="fails its checksum"):
        cipbench.sample(**arguments)


def test_fit_replaces_only_a_model_that_nobody_added_to():
    for _ in range(2):
        cipbench.fit("gaussian", "gaussian", "m", preset="smoke")
    Path("m/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        cipbench.fit("gaussian", "gaussian", "m", preset="smoke")
    assert Path("m/notes.txt").read_text() == "mine"
    assert sorted(path.name for path in Path().iterdir()) == [".cipbench", "m"]


@pytest.mark.parametrize(
    ("name", "count"),
    [("heat", 10_000), ("heat", 1000), ("gaussian", 1000), ("slcp", 4000), ("ct", 600)],
)
def test_at_most_two_in_a_hundred_ordinary_measurements_are_marked(name, count):
    problem = plan_task(name, "smoke", {}).problem
    judge, pairs = (
        Familiarity.fit(np.float32(simulate(problem, count, "train").y)),
        simulate(problem, 1000),
    )

    def marked(ys):
        return np.mean([bool(judge.faults(y)) for y in ys])

    assert marked(pairs.y) <= 0.02
    assert marked(1000 * pairs.y) == 1
    if name == "heat":
        for strange in (2 * pairs.y - pairs.y_clean, pairs.y + 273, pairs.y / 10, 1.8 * pairs.y):
            assert marked(strange) == 1


@pytest.mark.parametrize("folder", sorted((DATA / "models").glob("*/")), ids=lambda path: path.name)
def test_model_folders_of_format_1_still_open(folder):
    expected = np.load(folder.with_suffix(".npz"))
    draws = cipbench.sample(model=folder, measurements=expected["y"], draws=2, device="cpu")
    assert np.abs(draws - expected["draws"]).max() < 0.01 * expected["draws"].std()


SAMPLER = """
import cipbench
class Half(cipbench.Method):
    name = "half"
    def fit(self, data, rng):
        self.sd = (data.x - data.y / 2).std()
    def sample(self, y, draws, rng):
        return y / 2 + WIDTH * self.sd * rng.standard_normal((draws, 10))
"""


def test_a_calibration_is_shown_only_for_the_sampler_that_it_measured(cli, own_registry):
    np.save("y.npy", np.zeros(10))
    Path("half.py").write_text(SAMPLER.replace("WIDTH", "1"))
    cli("fit --plugin half.py --problem gaussian --method half --preset smoke --output m")
    for width in ("1", "0.01"):
        Path("half.py").write_text(SAMPLER.replace("WIDTH", width))
        _, out, err = cli(
            "sample --plugin half.py --model m --measurements y.npy --output d --json"
        )
        applies, report = width == "1", json.loads(out)
        assert ("no failed check" in err, "other code" in err) == (applies, not applies)
        assert (bool(report["calibration"]), bool(report["other_calibration"])) == (
            applies,
            not applies,
        )


def test_sample_says_when_mcmc_has_not_converged(capsys):
    y, report = cipbench.export("slcp", preset="smoke")["y_test"][0], {}
    short = {"method.max_sweeps": 16, "method.chains": 4}
    cipbench.sample("slcp", "mcmc", y, 8, preset="smoke", settings=short, report=report)
    assert report["converged"] == [False]
    assert "had not converged for 1 of 1" in capsys.readouterr().err


def test_a_default_save_of_format_1_still_opens(own_registry):
    expected = np.load(DATA / "models/gaussian.npz")
    report = {}
    cipbench.sample(model=DATA / "models/gaussian", measurements=expected["y"], report=report)
    assert report["calibration"] is None and report["other_calibration"]["cases"] == 16
