import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import kstest, multivariate_normal, poisson

import cipbench
from cipbench import Case, Cases, InputError
from cipbench.references.stored import chains_of, probe
from cipbench.scores.contrast import interval
from cipbench.support.errors import RunError
from cipbench_ct import REFERENCES, Ct, lesion, lesion_test
from cipbench_ct.anatomy import frames
from cipbench_ct.geometry import centres, radii
from cipbench_ct.lesion_test import LesionScores
from cipbench_ct.options import CtOptions
from cipbench_ct.painting import paint
from cipbench_ct.phantom import Phantom
from cipbench_ct.projector import Projector
from cipbench_ct.scanner import WINDOWS
from helpers import ROOT, simulate, smoke


def ct(**options):
    return Ct(CtOptions(**options))


def ellipse(size, x0, z0, a, b, tilt, fine=8):
    """Area shares, with x to the right and z upward."""
    x = centres(size * fine, 1 / fine)
    x, z = x - x0, -x[:, None] - z0
    u, v = x * np.cos(tilt) + z * np.sin(tilt), z * np.cos(tilt) - x * np.sin(tilt)
    return ((u / a) ** 2 + (v / b) ** 2 < 1).reshape(size, fine, size, fine).mean((1, 3))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("views", [64, 45])
@pytest.mark.parametrize("shape", [(5, -8, 50, 36, 0.4), (-6, 4, 45, 32, -1.0)])
def test_projections_of_an_ellipse(shape, views, device):
    x0, z0, a, b, tilt = shape
    angles = np.arange(views)[:, None] * np.pi / views
    reach = np.hypot(a * np.cos(angles - tilt), b * np.sin(angles - tilt))
    t = ((np.arange(129) - 64 - x0 * np.cos(angles) - z0 * np.sin(angles)) / reach).clip(-1, 1)
    strips = np.diff(a * b * (t * np.sqrt(1 - t**2) + np.arcsin(t)))
    image = torch.tensor(ellipse(128, *shape)[None], dtype=torch.float32, device=device)
    ours = Projector(128, views).project(image)[0].cpu().numpy()
    assert np.linalg.norm(ours - strips) < 0.005 * np.linalg.norm(strips)


def test_each_weight_is_the_area_that_a_pixel_shares_with_a_strip():
    """Pixels blur a small ellipse by more than 0.5%, so this checks the projector alone."""
    image, points = np.random.default_rng(0).random((32, 32)), centres(32 * 48, 1 / 48)
    fine = image.repeat(48, 0).repeat(48, 1) / 48**2
    ours = Projector(32, 6).project(torch.tensor(image[None]))[0]
    for view, angle in enumerate(np.arange(6) * np.pi / 6):
        along = points * np.cos(angle) - points[:, None] * np.sin(angle)
        areas, _ = np.histogram(along, 32, (-16, 16), weights=fine)
        assert ours[view].numpy() == pytest.approx(areas, rel=2e-4)


@given(st.integers(32, 45), st.integers(4, 23), st.integers(1, 3))
def test_the_adjoint_is_exact_and_is_the_gradient(size, views, batch):
    projector, generator = Projector(size, views), torch.Generator().manual_seed(0)
    x = torch.randn(batch, size, size, generator=generator).double().requires_grad_()
    s = torch.randn(batch, views, size, generator=generator).double()
    product, back = (projector.project(x) * s).sum(), projector.backproject(s)
    assert product.item() == pytest.approx((x * back).sum().item(), rel=1e-10)
    assert torch.allclose(torch.autograd.grad(product, x)[0], back)
    inside = x.detach() * torch.tensor(radii(size, 1.0) < size / 2 - 1)
    assert torch.allclose(projector.project(inside).sum(2).T, inside.sum((1, 2)), atol=1e-4)


@pytest.mark.parametrize("filter", WINDOWS)
@pytest.mark.parametrize(("size", "view"), [(32, 200), (65, 500), (128, 350), (256, 260)])
def test_water_reconstructs_to_zero(size, view, filter):
    problem = ct(size=size, field_of_view=view, filter=filter)
    x = torch.tensor(1000 * ellipse(size, 0, 0, 0.4 * size, 0.4 * size, 0)[None] - 1000)
    fbp = problem.features(problem.forward(x).float())[0, 0].numpy()
    assert abs(fbp[radii(size, 1.0) < 0.25 * size].mean()) < 1
    central = problem.forward(x)[0, 0, size // 2].item()
    photons = 6.5e8 * 0.02 * view / size / (size // 2)
    assert math.log(photons / central) == pytest.approx(0.02 * 0.8 * view, rel=0.005)


def test_zero_counts_give_no_nan():
    problem = ct(size=32, dose=1e-7)
    pairs = simulate(problem, 2)
    y = torch.tensor(pairs.y)
    assert (y == 0).float().mean() > 0.2
    assert problem.features(y).isfinite().all()
    ours = problem.log_likelihood(torch.tensor(pairs.x), y[0]).numpy()
    exact = poisson.logpmf(pairs.y[0], pairs.y_clean).sum((1, 2))
    assert ours[0] - ours[1] == pytest.approx(exact[0] - exact[1])
    assert np.isfinite(
        problem.latents.to_x(pairs.latents, pairs.y[0], np.random.default_rng(0))
    ).all()


def test_the_phantom():
    problem = ct()
    pairs, pixel = simulate(problem, 40), 350 / 128
    anatomy = paint(pairs.latents, 128, pixel)
    right, down, radius, contrast = pairs.annotations.T
    lesions = np.array([c * lesion.disc(128, pixel, *where) for *where, c in pairs.annotations])
    texture = pairs.x - anatomy - lesions
    assert texture.std() == pytest.approx(8, rel=0.02)
    neighbours = np.mean(texture[:, 1:] * texture[:, :-1]) / 64
    assert neighbours == pytest.approx(math.exp(-((pixel / 2.7) ** 2) / 4), abs=0.02)
    assert 2 <= np.sum(contrast == 0) <= 16
    assert lesions.sum((1, 2)) * pixel**2 == pytest.approx(contrast * np.pi * radius**2, rel=0.06)
    rows, columns = (np.round(mm / pixel + 63.5).astype(int) for mm in (down, right))
    liver = frames(pairs.latents)["liver"][0]
    assert np.mean(np.isclose(anatomy[np.arange(40), rows, columns], liver)) > 0.9
    assert (right < 0).all()  # the patient's right is on the left
    assert np.argwhere(anatomy.mean(0) > 300)[:, 0].mean() > 70  # and the spine at the bottom
    body = np.pi * pairs.latents[:, 2] * pairs.latents[:, 3]
    filled = np.maximum.accumulate(anatomy, 2).clip(None, -200) + 1000
    filled = np.minimum(filled, np.maximum.accumulate(anatomy[..., ::-1], 2)[..., ::-1] + 1000)
    assert (filled > 450).sum((1, 2)) * pixel**2 == pytest.approx(body, rel=0.01)


def test_the_marginal_likelihood_is_a_sum_of_gaussians():
    """Against dense algebra on every lesion of the table, written out."""
    problem, pixel = ct(size=32, views=4, dose=0.3), 350 / 32
    pairs = simulate(problem, 1)
    y, z = np.float32(pairs.y[0]), pairs.latents[[0, 0, 0]]
    z[1, -5] += 3  # the liver's HU
    z[2, 6] += 0.004  # and its place
    A = problem.scanner.projector.project(torch.eye(1024).double().view(-1, 32, 32))
    A = A.flatten(1).numpy().T * 0.02 * pixel / 1000
    S = np.kron(*[Phantom(32, pixel).smoothing] * 2)
    base = A @ S @ S @ A.T + np.diag(1 / y.ravel())
    integrals, totals = np.log(problem.scanner.photons / y.ravel()), []
    for one, shares in zip(z, lesion.place_shares(z), strict=True):
        misfit = integrals - A @ (paint(one[None], 32, pixel).ravel() + 1000)
        terms = [np.log(0.2) + multivariate_normal.logpdf(misfit, None, base)]
        for place in np.flatnonzero(shares):
            for radius in lesion.RADII:
                ray = A @ lesion.disc(32, pixel, *lesion.PLACES[place], radius).ravel()
                L = np.linalg.cholesky(base + 15**2 * np.outer(ray, ray))
                white = np.linalg.solve(L, misfit + 20 * ray)
                density = -white @ white / 2 - np.log(L.diagonal() * (2 * np.pi) ** 0.5).sum()
                terms.append(np.log(0.8 * shares[place] / 5) + density)
        totals.append(logsumexp(terms))
    ours = problem.latents.log_likelihood(z, y)
    assert ours[1:] - ours[0] == pytest.approx(np.subtract(totals[1:], totals[0]), abs=0.004)


def test_given_the_anatomy_the_truth_is_one_more_draw():
    problem, rng, ranks, recovered = ct(size=32, dose=0.1), np.random.default_rng(0), [], []
    pairs = simulate(problem, 100)
    for x, y, z, planted in zip(pairs.x, pairs.y, pairs.latents, pairs.annotations, strict=True):
        fields = np.concatenate([x[None], problem.latents.to_x(np.tile(z, (19, 1)), y, rng)])
        misfit = problem.log_likelihood(torch.tensor(fields), torch.tensor(y)).numpy()
        excess = fields - paint(z[None], 32, 350 / 32)
        liver = excess[:, 9:19, 6:15]
        values = misfit, excess.std((1, 2)), liver.min((1, 2)), liver.sum((1, 2))
        ranks.append([(np.sum(v < v[0]) + rng.random()) / 20 for v in values])
        recovered.append((excess * lesion.disc(32, 350 / 32, *planted[:3])).sum((1, 2))[:2])
    assert kstest(ranks, "uniform").pvalue.min() > 0.002
    assert np.corrcoef(np.transpose(recovered))[0, 1] > 0.6


def test_the_shipped_references_are_certified_and_calibrated(monkeypatch):
    problem, ranks, paths = ct(), [], sorted(REFERENCES.glob("*.npz"))
    assert len(paths) == 32 + 8
    assert sum(path.stat().st_size for path in ROOT.glob("problems/*/references/*")) < 20e6
    for path in paths:
        pairs, stored = (
            problem.simulate(Cases(path.stem[:-3], [int(path.stem[-2:])])),
            np.load(path),
        )
        assert stored["rhat"] < 1.01 and stored["effective"] >= 400
        assert np.array_equal(stored["probe"], probe(pairs.y))
        ranks += list((chains_of(problem, stored) < pairs.latents).mean((0, 1)))
        [x], std = pairs.x, stored["std"] * stored["std_unit"]
        error, spread = (np.mean(v[x > -500] ** 2) ** 0.5 for v in (stored["mean"] - x, std))
        assert error == pytest.approx(spread, rel=0.1)
    assert kstest(ranks, "uniform").pvalue > 0.001
    y = np.float32(pairs.y[0])
    draws = problem.reference(y).sample(24, np.random.default_rng(0))
    assert np.mean(((draws - stored["mean"]) / std) ** 2) == pytest.approx(1, abs=0.05)
    monkeypatch.setattr(lesion, "ABSENT", 0.99)
    with pytest.raises(RunError, match=r"stale.*cipbench certify"):
        problem.reference(y)
    assert "reference" not in ct(dose=0.1, certify=0).offers() | ct(size=64, certify=0).offers()


def test_a_method_that_erases_lesions_shows():
    problem, pixel = ct(), 350 / 128
    pairs, rng, found = simulate(problem, 24), np.random.default_rng(0), []
    for x, y, planted in zip(pairs.x, pairs.y, pairs.annotations, strict=True):
        erased = x - planted[3] * lesion.disc(128, pixel, *planted[:3])
        both = [f + 3 + rng.normal(0, 0.01, (8, 128, 128)) for f in (x, erased)]
        found.append(
            [LesionScores().values(Case(problem, d, x, y, None, planted, rng)) for d in both]
        )
    assert found[0][0]["rmse_hu"] == pytest.approx(3, abs=0.01)
    shares = [[s["lesion_recovered"] for s in two] for two in found if "lesion_recovered" in two[0]]
    assert len(shares) > 8
    assert np.mean(shares, 0) == pytest.approx([1, 0], abs=0.15)
    assert all("contrast_coverage" in two[0] for two in found)


def test_the_detector_finds_a_clear_lesion_from_the_fbp():
    z, pixel = simulate(ct(), 1).latents, 350 / 128
    place = lesion.PLACES[lesion.place_shares(z).argmax()]
    region, background = lesion_test.detect(
        paint(z, 128, pixel)[0] - 40 * lesion.disc(128, pixel, *place, 8), pixel
    )
    assert centres(128, pixel)[np.argwhere(region)].mean(0)[::-1] == pytest.approx(place, abs=pixel)
    assert not (region & background).any()
    assert lesion_test.detect(np.full((128, 128), -1000.0), pixel) is None


def test_an_interval_covers_one_more_draw_at_its_level():
    values = np.random.default_rng(0).normal(size=(4000, 20))
    covered = [low <= row[0] <= high for row in values for low, high in [interval(row[1:], 0.9)]]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.015)


def test_a_run_has_the_fbp_row_and_learns_from_crops():
    record = smoke("ct", "csgm", {"problem.size": 64, "method.crop": 24, "method.examples": 12_000})
    rows = {row["method"]: row for row in json.loads(cipbench.leaderboard(format="json"))}
    assert record["diagnostics"]["representation"] == "residual"
    assert record["metrics"]["rmse_hu"] < 0.75 * rows["fbp"]["metrics"]["rmse_hu"]
    with pytest.raises(InputError, match="filtered back-projection"):
        smoke("heat", "fbp")
    with pytest.raises(InputError, match="needs a field_of_view of 350"):
        smoke("ct", "fbp", {"problem.field_of_view": 200})


def test_contrast(cli):
    rng = np.random.default_rng(0)
    draws = rng.normal(0, 3, (2, 4000, 4, 6))
    region, background = np.zeros((2, 4, 6), np.uint8)
    region[0, :2], background[2:] = 255, 255
    draws[0][:, region > 0] += 12
    for name, array in {"d": draws, "a": region, "b": background > 0}.items():
        np.save(name, array)
    line = "contrast d.npy --region a.npy --background b.npy --threshold 10"
    code, out, _ = cli(f"{line} --json --figure f.png")
    first, second = json.loads(out)
    sd = 3 * (1 / 2 + 1 / 12) ** 0.5
    assert first["interval"] == pytest.approx([12 - 1.645 * sd, 12 + 1.645 * sd], abs=0.25)
    assert first["probability"] == pytest.approx(0.809, abs=0.02)
    assert (code, second["probability"], sum(first["histogram"]["counts"])) == (0, 0, 4000)
    assert Path("f.png").exists() and "P(> 10) = 0.8" in cli(line)[1]
    assert cipbench.contrast(draws[0], region, background, 10)[0]["mean"] == first["mean"]
    for masks, message in [
        ((0 * region, background), "empty"),
        ((region, region), "share 2 pixels"),
        ((region.T, background.T), r"expected \(cases, draws, 6, 4\)"),
        ((region // 255 + background, background), "several labels"),
    ]:
        with pytest.raises(InputError, match=message):
            cipbench.contrast(draws, *masks, 10)
