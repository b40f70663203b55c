from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cipbench import GaussianNoise
from cipbench.learning.batches import Crops
from cipbench.learning.blocks import Design
from cipbench.learning.codes import fit_local_codes, fit_x_code, fit_y_code
from cipbench.learning.flops import count_flops
from cipbench.learning.losses import mean_square
from cipbench.learning.networks import network_for


def fields(count, rank, seed=0):
    mixing = torch.randn(rank, 400, generator=torch.Generator().manual_seed(9))
    mixing[:, 0] = 0  # a constant pixel
    return (torch.randn(count, rank, generator=torch.Generator().manual_seed(seed)) @ mixing).view(
        -1, 20, 20
    )


@pytest.mark.parametrize("unit", [1e-25, 1.0, 1e25])
@pytest.mark.parametrize(
    ("count", "rank", "network", "layout"),
    [
        (400, 30, "auto", "subspace"),
        (400, 30, "unet", "grid"),
        (60, 100, "auto", "grid"),  # the span of 60 pairs would miss most of a new case
        (1600, 400, "auto", "grid"),
        (1600, 400, "dense", "vector"),
    ],
)
def test_a_code_loses_nothing_of_new_cases_in_any_units(count, rank, network, layout, unit):
    code, new = fit_x_code(unit * (3 + fields(count, rank)), network), 3 + fields(200, rank, seed=1)
    encoded = code(unit * new)
    assert (code.layout, float(encoded.var())) == (layout, pytest.approx(1, rel=0.15))
    assert torch.allclose(code.unscale(code.unproject(encoded)).view_as(new) / unit, new, atol=2e-3)


def test_y_keeps_the_axes_with_signal_and_its_noise_is_white_there():
    clean, problem = (
        fields(2000, 5),
        SimpleNamespace(noise=GaussianNoise(torch.linspace(1, 3, 20).numpy())),
    )
    y = problem.noise.resample(clean, torch.Generator().manual_seed(1))
    code = fit_y_code(problem, y, clean, fit_x_code(clean, "auto"))
    assert code.shape == (5,)
    assert torch.allclose(
        torch.cov(((code(y) - code(clean)) / code.gain).T), torch.eye(5), atol=0.1
    )


@given(
    st.integers(1, 40),
    st.integers(1, 40),
    st.integers(1, 3),
    st.booleans(),
    st.sampled_from(["grid", "local", "plain"]),
)
def test_a_unet_fits_any_grid_and_keeps_examples_apart(rows, columns, channels, y_on_grid, kind):
    x_shape, y_shape = (channels, rows, columns), (2, rows, columns) if y_on_grid else (7,)
    torch.manual_seed(0)
    network = network_for(x_shape, y_shape, Design(4, 1), True, y_depth=1, kind=kind)
    x, y = torch.randn(3, *x_shape), torch.randn(3, *y_shape)
    together = network(x, network.embed(y))
    assert together.shape == x.shape
    assert torch.allclose(together[:1], network(x[:1], network.embed(y[:1])), atol=1e-5)
    assert not torch.equal(together, network(x, network.embed(-y)))


def test_a_local_code_is_what_a_picture_of_x_gets_wrong():
    x = 500 + 100 * fields(60, 400)[:, None] / 20
    y = 3 * (x + 5 * torch.randn(x.shape, generator=torch.Generator().manual_seed(3))) - 7
    x_code, y_code = fit_local_codes(x, y)
    assert (x_code.layout, float(x_code.scale)) == ("local", pytest.approx(5, rel=0.03))
    crops = Crops(x_code(x), y_code(y), lambda rows, _: rows, x_code.guided, (8, 6))
    left, given = crops.draw(301, torch.Generator().manual_seed(0))
    assert left.shape == given.shape == (301, 1, 8, 6)
    assert float(left.std()) == pytest.approx(1, rel=0.05)  # so the two windows are one
    assert fit_local_codes(x, y.roll(1, 0)) is None


def test_flops_of_a_layer_and_its_gradient():
    layer, x = torch.nn.Linear(5, 7), torch.ones(3, 5)
    assert count_flops(lambda: layer(x).sum().backward()) == 2 * (2 * 3 * 5 * 7)


def test_block_means_weigh_a_broad_error_and_not_a_rough_one():
    broad = torch.ones(1, 1, 8, 12)
    rough = broad * torch.tensor([1, -1]).repeat(6)
    assert mean_square(torch.cat([broad, rough]), coarse=32).tolist() == [33, 1]
