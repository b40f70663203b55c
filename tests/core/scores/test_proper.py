"""Each score against a closed form or another library."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist, pdist
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn.metrics.pairwise import rbf_kernel

from cipbench import Case, Problem, Quantity
from cipbench.interfaces.score import Reference
from cipbench.scores import distances, errors
from cipbench.scores.built_in import BUILT_IN
from cipbench.scores.summary import reduced, values_of
from cipbench_toy.gaussian import Gaussian


class Bare(Problem):
    name, x, y_shape = "bare", Quantity((1,)), (1,)

    def simulate(self, cases): ...


def case_of(draws, x, reference=None, problem=None, y=None, **more):
    exact = None if reference is None else Reference(reference, reference.mean(0), reference.std(0))
    return Case(problem or Bare(), draws, x, y, exact, None, np.random.default_rng(0), **more)


def metrics(*cases):
    found = {}
    for score in (cls() for cls in BUILT_IN):
        found |= reduced(score, [values_of(score, case) for case in cases])
    return found


def scored(*arguments, **named):
    return metrics(case_of(*arguments, **named))


def haar_bands(fields):
    """(draw, rows, columns) -> (draw, value) for each band, by a matrix on 2 x 2 blocks."""
    yield fields.reshape(len(fields), -1)
    haar = np.kron(*[np.array([[1, 1], [1, -1]])] * 2) / 2
    while min(fields.shape[1:]) >= 4:
        blocks = np.lib.stride_tricks.sliding_window_view(fields, (2, 2), (1, 2))[:, ::2, ::2]
        parts = blocks.reshape(*blocks.shape[:3], 4) @ haar
        fields = parts[..., 0]
        yield parts[..., 1:].reshape(len(fields), -1)


def ratio(a, b, norm):
    return (2 * cdist(a, b, norm).mean() - pdist(a, norm).mean()) / pdist(b, norm).mean() - 1


@given(
    st.integers(2, 20),
    st.integers(3, 20),
    st.integers(2, 19),
    st.integers(2, 19),
    st.sampled_from([1e-25, 1, 1e25]),
)
def test_the_scores_of_a_field_match_scipy_at_any_size(m, n, rows, columns, unit):
    rng = np.random.default_rng([m, n, rows, columns])
    x, a, b = (
        np.float32(unit * rng.normal(9, 1 + i, (k, rows, columns))).astype(float)
        for i, k in enumerate((1, m, n))
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(errors, "CACHED_VALUES", 2000)
        found = scored(a, x[0], b)
    bands = list(zip(*map(haar_bands, (x, a, b)), strict=True))
    crps = [abs(u - t).mean() - pdist(u, "cityblock").mean() / 2 / u.shape[1] for t, u, _ in bands]
    t, u, v = bands[0]
    kernel = 1 / 2 / np.quantile(pdist(v), 0.5, method="lower") ** 2
    own, exact = (
        (rbf_kernel(w, gamma=kernel).sum() - len(w)) / len(w) / (len(w) - 1) for w in (u, v)
    )
    expected = {
        "excess_crps": np.mean([ratio(u, v, "cityblock") for _, u, v in bands]),
        "mmd": own + exact - 2 * rbf_kernel(u, v, gamma=kernel).mean(),
        "psnr": peak_signal_noise_ratio(x[0], a.mean(0), data_range=np.ptp(x)),
    }
    if min(rows, columns) >= 7:
        expected["ssim"] = structural_similarity(x[0], a.mean(0), data_range=np.ptp(x))
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    in_units = {
        "multiscale_crps": stats.gmean(crps),
        "crps": crps[0],
        "energy_score": cdist(u, t).mean() - pdist(u).mean() / 2,
        "energy_distance": ratio(u, v, "euclidean") * pdist(v).mean(),
    }
    assert {name: found[name] for name in in_units} == pytest.approx(in_units, abs=1e-3 * unit)


def test_a_vectors_bands_are_its_coordinates_and_their_standardised_norm():
    rng, units = np.random.default_rng(0), np.array([1e-12, 1, 1e9])
    a, b = rng.normal(size=(30, 3)) * units, rng.normal(0.5, 2, (40, 3)) * units
    bands = [ratio(a[:, [i]], b[:, [i]], "cityblock") for i in range(3)]
    bands.append(ratio(a / b.std(0), b / b.std(0), "euclidean"))
    fixed = [np.c_[values, np.ones(len(values))] for values in (a, b)]  # which has no band
    for own, exact in ((a, b), fixed):
        assert scored(own, exact[0], exact)["excess_crps"] == pytest.approx(np.mean(bands))


def test_multiscale_crps_takes_each_bands_mean_over_the_cases_first():
    rng = np.random.default_rng(0)
    fields = [rng.normal(size=(6, 4, 4)).cumsum(1) ** power for power in (1, 3)]
    crps = [
        [
            abs(b[1:] - b[0]).mean() - pdist(b[1:], "cityblock").mean() / 2 / b.shape[1]
            for b in haar_bands(f)
        ]
        for f in fields
    ]
    found = metrics(*(case_of(f[1:], f[0]) for f in fields))["multiscale_crps"]
    assert found == pytest.approx(stats.gmean(np.mean(crps, 0)), rel=1e-5)


@pytest.mark.parametrize("spread", [1.0, 0.8, 0.0, 1.25])
def test_excess_crps_is_unbiased_at_16_draws(spread):
    rng = np.random.default_rng(0)
    a, b = spread * rng.normal(size=(16, 400, 8, 8)), rng.normal(size=(128, 400, 8, 8))
    exact = (2 * (1 + spread**2)) ** 0.5 - spread - 1
    assert scored(a, b[0], b)["excess_crps"] == pytest.approx(exact, abs=0.0025)


def test_crps_is_unbiased_at_two_draws():
    z, draws = 0.7, np.random.default_rng(0).normal(size=(2, 600, 600))
    exact = z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5
    assert scored(draws, np.full((600, 600), z))["crps"] == pytest.approx(exact, abs=0.003)


def test_energy_distance_between_shifted_normals_from_a_subsample_of_pairs():
    rng, z = np.random.default_rng(0), 1 / np.sqrt(2)
    sets = [(rng.normal(size=(4000, 1)), rng.normal(1, 1, (4000, 1))) for _ in range(12)]
    folded_mean = np.sqrt(2) * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z))
    found = metrics(*(case_of(a, b[0], b) for a, b in sets))["energy_distance"]
    assert found == pytest.approx(2 * folded_mean - 4 / np.sqrt(np.pi), abs=0.05)


@given(st.integers(2, 12), st.integers(2, 12))
def test_sliced_wasserstein_matches_sorted_copies(m, n):
    rng = np.random.default_rng([m, n])
    a, b = torch.tensor(rng.normal(size=(5, m))), torch.tensor(rng.normal(1, 2, (5, n)))
    axes = distances.directions(5).like(a)
    gaps = np.sort(axes @ a).repeat(n, 1) - np.sort(axes @ b).repeat(m, 1)
    assert distances.sliced_wasserstein(a, b) == pytest.approx(np.sqrt(np.mean(gaps**2)))


def test_sliced_wasserstein_of_a_shift_is_its_root_mean_square():
    b = np.random.default_rng(0).normal(size=(50, 4, 4))
    assert scored(b + 3, b[0], b)["sliced_wasserstein"] == pytest.approx(3, rel=0.2)


def test_spectrum_error_matches_a_full_transform_and_ignores_the_mean():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(9, 8, 14)), rng.normal(size=(12, 8, 14)).cumsum(2)
    rings = np.rint(8 * np.hypot(np.fft.fftfreq(8)[:, None], np.fft.fftfreq(14))).astype(int)
    own, exact = (np.bincount(rings.ravel(), np.fft.fft2(v).var(0, ddof=1).ravel()) for v in (a, b))
    expected = np.sqrt(np.mean((np.sqrt(own / exact) - 1) ** 2))
    assert scored(a + b[3], b[0], b)["spectrum_error"] == pytest.approx(expected, rel=1e-4)
    assert scored(0.7 * b, b[0], b)["spectrum_error"] == pytest.approx(0.3, rel=1e-4)


@pytest.mark.parametrize(("count", "spread"), [(4, 1), (16, 1), (99, 1), (199, 0.5)])
def test_coverage_is_that_of_a_normal_interval(count, spread):
    x, *draws = np.random.default_rng(0).normal(size=(count + 1, 150, 150))
    exact = 2 * stats.norm.cdf(spread * stats.norm.ppf(0.95)) - 1
    assert scored(spread * np.array(draws), x)["coverage_90"] == pytest.approx(exact, abs=0.008)
    assert scored(0 * np.array(draws), 0 * x)["coverage_90"] == pytest.approx(0.9)


def test_excess_misfit_is_the_rise_in_chi_square_for_each_value():
    x, sd = np.zeros(10), 0.1**0.5
    draws = np.array([1, 3, 40])[:, None] * np.full(10, sd)
    found = scored(draws, x, problem=Gaussian(), y=x + sd)["excess_misfit"]
    assert found == pytest.approx((3 - 1) ** 2 - 1)


@pytest.mark.cuda
@pytest.mark.parametrize("shape", [(5,), (2, 9, 12)])
def test_the_device_gives_the_hosts_scores(shape):
    a, b = np.random.default_rng(0).normal(size=(2, 20, *shape))
    there, here = (scored(a, b[0], b[1:], device=device) for device in ("cuda", "cpu"))
    assert there == pytest.approx(here, rel=1e-3, abs=1e-5, nan_ok=True)
