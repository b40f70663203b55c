"""The filters over discs, and the calibration of contrasts that is built on them."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from cipbench.interfaces.meter import Meter
from cipbench.learning import BudgetOptions, Trainer, discs
from cipbench.learning.regions import Centre, Example, Regions
from cipbench.scores.contrast import contrasts, interval

SIDE = 32
DISTANCE = np.hypot(*np.mgrid[-13:14, -13:14])


@given(st.integers(0, 99), st.integers(11, 30), st.integers(11, 30))
def test_the_discs_are_those_of_a_plain_convolution(seed, rows, columns):
    field = np.random.default_rng(seed).normal(size=(rows, columns))
    means, gaps = (f(torch.tensor(field)[None, None])[0, 0] for f in (discs.means, discs.contrasts))
    for radius, mean, gap in zip(discs.RADII, means, gaps, strict=True):
        disc, whole = ((r + 0.5 - DISTANCE).clip(0, 1) for r in (radius, 2 * radius))
        inside, around = (
            ndimage.convolve(field, k / k.sum(), mode="constant") for k in (disc, whole - disc)
        )
        np.testing.assert_allclose(mean, inside, atol=1e-5)
        np.testing.assert_allclose(gap, inside - around, atol=1e-5)


def test_a_ripple_is_found_again_from_its_contrasts():
    axis = torch.arange(64.0) - 32
    ripple = ((axis * 0.6).cos() * (-(axis[:, None] ** 2 + axis**2) / 128).exp())[None, None]
    again = discs.with_contrasts(discs.contrasts(ripple))
    assert (again - ripple).norm() < 0.1 * ripple.norm()


def test_the_detail_shows_a_faint_spot_and_not_an_edge():
    field = torch.zeros(1, 1, SIDE, SIDE)
    field[..., 20:], field[..., 8, 8] = 100, 1
    detail, same = discs.detail(field, 10)
    assert detail[0, 0, 8, 8] == pytest.approx(1, abs=0.05)
    assert detail[..., 16:].abs().max() < 0.02
    assert same[0, 0, 8, 8] > 0.99 > 0.7 > same[0, 0, 8, 19]


def spots(count, shown, narrowed, seed):
    """Fields with one spot each. The mean shows a share of it, and the draws may be too narrow."""
    rng, (rows, columns) = np.random.default_rng(seed), np.mgrid[:SIDE, :SIDE]
    middle = rng.integers(8, SIDE - 8, (2, count, 1, 1, 1))
    distance = np.hypot(rows - middle[0], columns - middle[1])
    spot = -rng.uniform(2, 5, (count, 1, 1, 1)) * (distance <= 3)

    def texture(*shape):
        noise = rng.normal(size=(*shape, 1, SIDE, SIDE))
        return torch.tensor(3.5 * ndimage.gaussian_filter(noise, 1, axes=(-2, -1))).float()

    spot = torch.tensor(spot).float()
    centre = Centre(shown * spot, torch.ones_like(spot), shown * spot)
    return centre, spot + texture(count), centre.mean + narrowed * texture(19, count), distance


def coverage(truth, draws, distance):
    held = []
    for x, drawn, far in zip(truth.numpy(), draws.transpose(0, 1).numpy(), distance, strict=True):
        masks = far <= 3, (far > 4) & (far <= 7)
        low, high = interval(contrasts(drawn, *masks), 0.9)
        held.append(low <= contrasts(x, *masks) <= high)
    return np.mean(held)


def calibrated(shown, narrowed):
    """New fields, their draws before and after, and each pixel's distance from the spot."""
    centre, truth, draws, _ = spots(400, shown, narrowed, 0)

    def example(rows):
        return Example(Centre(*(part[rows] for part in centre)), truth[rows], draws[0, rows])

    options = BudgetOptions(examples=40_000, batch=128, learning_rate=1e-3, precision="float32")
    context = SimpleNamespace(meter=Meter(), ranks=1, device="cpu", checkpoint=None)
    torch.manual_seed(0)
    (regions := Regions()).learn(
        example, truth, Trainer(options, context, np.random.default_rng(0))
    )
    centre, truth, draws, distance = spots(150, shown, narrowed, 1)
    with torch.no_grad():
        after = regions.calibration(centre, regions.network)(draws.transpose(0, 1).flatten(0, 1))
    return truth, draws, after.unflatten(0, (150, 19)).transpose(0, 1), distance


def test_intervals_for_a_shrunken_spot_come_to_hold():
    truth, before, after, distance = calibrated(shown=0.7, narrowed=0.7)
    assert coverage(truth, before, distance) < 0.3
    assert 0.8 < coverage(truth, after, distance) < 0.99


def test_exact_draws_are_left_nearly_as_they_are():
    truth, before, after, distance = calibrated(shown=1, narrowed=1)
    assert (after - before).square().mean().sqrt() < 0.1
    assert 0.85 < coverage(truth, after, distance) < 0.99
