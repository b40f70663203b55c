"""Filters over a disc around each pixel, for fields (batch, channels, rows, columns)."""

from functools import cache
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

RADII = (1.5, 3.0, 6.0)  # pixels; a disc's surround reaches twice as far
MARGIN = 16  # of zeros, so that no contrast wraps around the grid
REACH = 6  # pixels, of the bilateral filter
RIDGE = 0.05  # leaves alone the frequencies that no contrast sees


def detail(fields: Tensor, edge: float) -> tuple[Tensor, Tensor]:
    """Each value less the mean of the neighbours that differ from it by less than an `edge`, and
    their share among all: a bilateral filter (Tomasi and Manduchi 1998)."""
    (rows, columns), steps = fields.shape[2:], range(-REACH, REACH + 1, 2)
    padded = F.pad(fields, [REACH] * 4, "replicate")
    near = [(i + REACH, j + REACH) for i in steps for j in steps if i * i + j * j < 1.2 * REACH**2]
    total, count = torch.zeros_like(fields), torch.zeros_like(fields)
    for top, left in near:
        gap = fields - padded[..., top : top + rows, left : left + columns]
        same = (gap / edge).square_().square_().add_(1).reciprocal_()
        total.addcmul_(same, gap)
        count += same
    return total / count, count / len(near)


def means(fields: Tensor) -> Tensor:
    """(batch, channels, rows, columns) -> (batch, channels, radius, rows, columns), over discs."""
    return _filtered(fields[:, :, None], "means")


def contrasts(fields: Tensor) -> Tensor:
    """Those means, less the means of the discs' surrounds."""
    return _filtered(fields[:, :, None], "contrasts")


def with_contrasts(wanted: Tensor) -> Tensor:
    """The fields whose contrasts come nearest to these."""
    return _filtered(wanted, "inverse")


def _filtered(fields: Tensor, kind: Literal["means", "contrasts", "inverse"]) -> Tensor:
    rows, columns = fields.shape[-2:]
    grid = rows + MARGIN, columns + MARGIN
    spectra = torch.fft.rfft2(fields.float(), grid) * _filters(grid, fields.device)[kind]
    spectra = spectra.sum(2) if kind == "inverse" else spectra
    return torch.fft.irfft2(spectra, grid)[..., :rows, :columns]


@cache
def _filters(grid: tuple[int, int], device: torch.device) -> dict[str, Tensor]:
    """The spectra (radius, *grid) of the discs' means, of their contrasts, and of the inverse."""
    down, across = (torch.fft.fftfreq(side, 1 / side, device=device) for side in grid)
    distance, radii = down[:, None].hypot(across), torch.tensor(RADII, device=device)[:, None, None]
    disc, whole = ((radius + 0.5 - distance).clamp(0, 1) for radius in (radii, 2 * radii))
    inside, around = (
        torch.fft.rfft2(mask / mask.sum((1, 2), keepdim=True)).real for mask in (disc, whole - disc)
    )
    gaps = inside - around
    return {"means": inside, "contrasts": gaps, "inverse": gaps / (gaps.square().sum(0) + RIDGE)}
