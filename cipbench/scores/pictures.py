"""Scores from imaging. Fields are (channel, rows, columns), and each channel counts alike."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cipbench.scores.errors import CACHED_VALUES

WINDOW = 7
SILENT = 1e-10  # of the strongest ring's power; below it lies float32's rounding


def psnr(estimate: Tensor, truth: Tensor) -> float:
    """In dB, with the truth's range as the peak."""
    ratios = _span(truth).square() / (estimate - truth).square().mean((1, 2))
    return float(10 * ratios.log10().nanmean())


def ssim(estimate: Tensor, truth: Tensor) -> float:
    """Structural similarity (Wang et al. 2004) over 7 x 7 windows, with the truth's range."""
    if min(truth.shape[1:]) < WINDOW:
        return math.nan
    a, b = (field / _span(truth)[:, None, None] for field in (estimate, truth))
    a, b, aa, bb, ab = F.avg_pool2d(torch.stack([a, b, a * a, b * b, a * b]), WINDOW, 1)
    unbiased = WINDOW**2 / (WINDOW**2 - 1)
    level = (2 * a * b + 0.01**2) / (a * a + b * b + 0.01**2)
    spreads = unbiased * (aa - a * a + bb - b * b)
    return float((level * (2 * unbiased * (ab - a * b) + 0.03**2) / (spreads + 0.03**2)).nanmean())


def spectrum_error(draws: Tensor, reference: Tensor) -> float:
    """The root mean square, over rings of frequency, of the relative error in the amplitude of
    draws (channel, rows, columns, draw) less their mean."""
    own, exact = ring_powers(draws), ring_powers(reference)
    heard = exact > SILENT * exact.amax(1, keepdim=True)
    return float(
        torch.where(heard, ((own / exact).sqrt() - 1).square(), torch.nan).nanmean().sqrt()
    )


def ring_powers(draws: Tensor) -> Tensor:
    """(channel, ring): the variance of the Fourier coefficients, summed over rings one cycle wide
    along the shorter side."""
    channels, rows, columns, count = draws.shape
    mean, power = draws.mean(-1, keepdim=True), draws.new_zeros(channels, rows, columns // 2 + 1)
    size = max(CACHED_VALUES // mean.numel(), 16) if draws.is_cpu else count
    for some in draws.split(size, -1):
        waves = torch.fft.rfft2((some - mean).movedim(-1, 0))
        power += torch.view_as_real(waves).square_().sum(0).sum(-1)
    across = np.fft.rfftfreq(columns)
    rings = np.rint(np.hypot(np.fft.fftfreq(rows)[:, None], across) * min(rows, columns))
    power *= power.new_tensor(np.where(across % 0.5 > 0, 2, 1))  # for the mirrored half
    index = power.new_tensor(rings.ravel(), dtype=torch.long)
    sums = power.new_zeros(channels, int(rings.max()) + 1).index_add_(1, index, power.flatten(1))
    return sums / (count - 1)


def _span(truth: Tensor) -> Tensor:
    span = truth.amax((1, 2)) - truth.amin((1, 2))
    return torch.where(span > 0, span, torch.nan)
