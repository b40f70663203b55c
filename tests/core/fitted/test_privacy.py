"""Nothing that leaves the store shows a patient's slice."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.fft import dctn, idctn

import cipbench
from cipbench import InputError, Method
from cipbench.fitted.familiarity import Familiarity
from cipbench.runs.plan import plan_task
from helpers import brief, simulate, smoke

nibabel = pytest.importorskip("nibabel")
SCANS = {"problem.scans": "scans", "problem.cases": 4, "problem.draws": 4}


@pytest.fixture(scope="module")
def phantoms():
    return simulate(plan_task("ct", "smoke", {}).problem, 400)


@pytest.fixture(autouse=True)
def scans(phantoms):
    Path("scans").mkdir()
    for patient, volume in enumerate(np.split(phantoms.x[:60], 10)):
        image = nibabel.Nifti1Image(volume.T.astype(np.int16), np.diag([-10, -10, 5, 1]))
        nibabel.save(image, f"scans/{patient}.nii")


class Keeps(Method):
    name = "keeps"

    def sample(self, y, draws, rng):
        return rng.normal(size=(draws, 32, 32))


class Standardised(Keeps):
    def fit(self, data, rng):
        self.kept = (
            ((data.x - data.x.mean(0)) / (data.x.std(0) + 1)).T.reshape(32, 32, -1).swapaxes(0, 1)
        )


class Sinograms(Keeps):
    def fit(self, data, rng):
        self.kept = data.y[:3].tolist()


class Spectra(Keeps):
    def fit(self, data, rng):
        self.kept = dctn(data.x, axes=(1, 2))[:, :20, :20]


class Draws(Keeps):
    def fit(self, data, rng):
        self.kept = dctn(data.x[:5], axes=(1, 2))

    def sample(self, y, draws, rng):
        return idctn(rng.choice(self.kept, draws), axes=(1, 2))


class Pickles(Keeps):
    def fit(self, data, rng):
        self.kept = data.x

    def save(self, folder):
        (folder / "fit.pkl").write_bytes(pickle.dumps(self.kept))

    def load(self, folder):
        pass


@pytest.mark.parametrize(
    "method", ["prior", "gaussian", Standardised, Sinograms, Spectra, Draws, Pickles]
)
def test_a_fit_that_holds_the_slices_is_refused(method):
    with pytest.raises(InputError, match="private"):
        cipbench.fit("ct", method, "model", preset="smoke", settings=SCANS)
    assert not Path("model").exists()
    cipbench.fit(
        "ct", method, "model", preset="smoke", settings=SCANS | {"problem.train_on": "phantoms"}
    )


@pytest.mark.parametrize("method", ["csgm", "cwgan", "cgan", "direct", "dps"])
def test_a_learned_model_holds_no_picture(method):
    cipbench.fit("ct", method, "model", preset="smoke", settings=SCANS | brief(method))
    data = cipbench.export("ct", preset="smoke", settings=SCANS)
    arrays = {
        **np.load("model/familiarity.npz"),
        **load_file(next(Path("model").rglob("*.safetensors"))),
    }
    for name in ("mean", "scale", "x.mean"):
        assert np.ptp(arrays[name]) == 0
    other = Familiarity.fit(np.random.default_rng(0).random((40, 16, 32)), private=True)
    assert np.array_equal(arrays["axes"], other.axes)
    report = {}
    cipbench.sample(
        model="model",
        measurements=[data["y_test"][0], 100 * data["y_test"][0]],
        draws=2,
        report=report,
    )
    assert report["familiar"] == [True, False]


def test_few_ordinary_measurements_are_marked_without_their_axes(phantoms):
    judge = Familiarity.fit(np.float32(phantoms.y[:200]), private=True)
    assert np.mean([bool(judge.faults(y)) for y in phantoms.y[200:]]) <= 0.02
    for strange in (phantoms.y / 10, 2 * phantoms.y, np.log(phantoms.y)):
        assert all(judge.faults(y) for y in strange[200:])


def test_a_report_shows_no_slice():
    smoke("ct", "fbp", SCANS)
    assert "The first case" not in cipbench.report("report.html").read_text()
