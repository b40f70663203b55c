"""Maps between physical units and the numbers that a network sees, fitted on training pairs.

x has one of four layouts. A `vector` is standardised. A `grid` is a field less its pixelwise
mean, over one scale for each channel. A `subspace` is a field whose training set spans a few
hundred dimensions, as coordinates there: nothing is lost, and a dense network then trains on
tens of times more examples a second than a U-Net. A field is `local` where y is a degraded
picture of it: its code is what that picture gets wrong, which a network can learn from crops.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor, nn

from cipbench.errors import InputError
from cipbench.interfaces.noise import GaussianNoise

if TYPE_CHECKING:
    from cipbench.interfaces.view import ProblemView

MAX_RANK = 256
NEGLIGIBLE = 1e-7  # a share of the largest variance, well above float32's rounding
TALLEST_PATTERN = 8.0
UNEXPLAINED = 0.2  # of the variance of x, at most, where y is a picture of it


class Code(nn.Module):
    """code = (value - mean) / scale, then projected on `basis` and times `gain` if it has them.

    With a `guide` (channels of x, channels of y), a network learns the code less `guided(y)`.
    """

    mean: Tensor
    scale: Tensor
    basis: Tensor | None
    gain: Tensor
    guide: Tensor | None

    def __init__(
        self,
        mean: Tensor,
        scale: Tensor,
        basis: Tensor | None = None,
        gain: Tensor | None = None,
        guide: Tensor | None = None,
    ) -> None:
        super().__init__()
        buffers = {"mean": mean, "scale": scale, "basis": basis, "gain": gain, "guide": guide}
        for name, value in buffers.items():
            self.register_buffer(name, value)
        self.shape = tuple(mean.shape if basis is None else basis.shape[1:])

    @classmethod
    def standard(cls, values: Tensor) -> Self:
        """For (pairs, size) or (pairs, channels, rows, columns). What never varies stays fixed."""
        size = torch.maximum(values.amax(0), -values.amin(0)).clamp_min(1e-30)
        variance, mean = torch.var_mean(values / size, 0)  # squares could leave float32's range
        variance = variance.double() * size.double().square()
        if values.ndim == 4:
            variance = variance.mean((1, 2), keepdim=True)
        return cls(mean * size, variance.sqrt().float())

    @classmethod
    def stationary(cls, fields: Tensor) -> Self:
        """With one mean for each channel, so that no place differs from another."""
        columns = cls.standard(fields[:: -(-len(fields) // 256)].movedim(1, -1).flatten(0, 2))
        mean, scale = columns.mean[:, None, None], columns.scale[:, None, None]
        return cls(mean.expand(fields.shape[1:]).contiguous(), scale)

    def forward(self, values: Tensor) -> Tensor:
        code = (values.reshape(-1, *self.mean.shape) - self.mean).mul_(self.inverse_scale)
        return code if self.basis is None else code.flatten(1) @ self.basis * self.gain

    def guided(self, y: Tensor) -> Tensor:
        """The part of the code that each pixel's own y predicts."""
        assert self.guide is not None
        return (self.guide[:, :, None, None] * y[:, None]).sum(2)

    def unproject(self, code: Tensor) -> Tensor:
        return code if self.basis is None else code / self.gain @ self.basis.T

    def unscale(self, standard: Tensor) -> Tensor:
        return torch.addcmul(self.mean, standard.reshape(-1, *self.mean.shape), self.scale)

    @property
    def inverse_scale(self) -> Tensor:
        return torch.where(self.scale > 0, 1 / self.scale, 0)

    @property
    def pattern(self) -> Tensor | None:
        """What a `grid` code lacks of being the field itself, measured from its lowest level."""
        if self.layout != "grid":
            return None
        pattern = (self.mean - self.mean.amin((1, 2), keepdim=True)) * self.inverse_scale
        # A network could not paint a fixed pattern that dwarfs the variation precisely enough.
        return pattern if pattern.max() < TALLEST_PATTERN else torch.zeros_like(pattern)

    @property
    def layout(self) -> str:
        if len(self.shape) == 3:
            return "grid" if self.guide is None else "local"
        return "vector" if self.basis is None else "subspace"


def fit_x_code(x: Tensor, network: str, private: bool = False) -> Code:
    """The pixelwise mean and the axes of `private` fields would be pictures of them."""
    if x.ndim == 2:
        if network == "unet":
            raise InputError("A U-Net needs a field, but this problem's x is a vector.")
        return Code.standard(x)
    grid = (Code.stationary if private and network != "dense" else Code.standard)(as_channels(x))
    if network == "unet" or (private and network == "auto"):
        return grid
    variances, axes = principal_axes(grid(x).flatten(1))
    # With few pairs for its rank, the span of the training set says little about other cases.
    if 0 < len(variances) <= min(MAX_RANK, len(x) // 4):
        return Code(grid.mean, grid.scale, axes, variances.mean().rsqrt())
    if network == "dense":
        return Code(grid.mean.flatten(), grid.scale.expand_as(grid.mean).flatten())
    return grid


def fit_local_codes(x: Tensor, y: Tensor) -> tuple[Code, Code] | None:
    """Codes of x and y, if a regression of each pixel on its own y explains most of x."""
    if y.ndim < 3 or y.shape[-2:] != x.shape[-2:]:
        return None
    x, y, some = as_channels(x), as_channels(y), slice(None, None, -(-len(x) // 256))
    x_code, y_code = Code.stationary(x), Code.stationary(y)
    wanted, given = (
        code(v[some]).movedim(1, -1).flatten(0, 2).double()
        for code, v in ((x_code, x), (y_code, y))
    )
    weights = torch.linalg.pinv(given.T @ given, hermitian=True) @ given.T @ wanted
    left = (wanted - given @ weights).std(0).clamp_min(1e-6).float()[:, None]
    scale = x_code.scale * left[..., None]
    if (scale > UNEXPLAINED**0.5 * Code.standard(x).scale).any():
        return None
    return Code(x_code.mean, scale, guide=weights.T.float() / left), y_code


def fit_y_code(problem: ProblemView, y: Tensor, clean: Tensor | None, x_code: Code) -> Code:
    """A field on the grid of x where a U-Net can use one; otherwise a short vector."""
    if x_code.layout == "grid" and y.ndim > 2 and y.shape[-2:] == x_code.shape[1:]:
        return (Code.stationary if problem.private else Code.standard)(as_channels(y))
    if clean is not None and isinstance(problem.noise, GaussianNoise):
        sd = y.new_tensor(problem.noise.sd).expand(y.shape[1:])
        standard = Code(clean.mean(0), sd.contiguous())
        signal, axes = principal_axes(standard(clean).flatten(1))
        noise = 1.0
    else:
        standard = Code.standard(y if y.ndim == 2 else as_channels(y))
        values = standard(y).flatten(1)
        signal, axes = principal_axes(values)
        # What lies outside the leading axes is taken for noise.
        rest = values.var(0).sum() - signal.sum()
        others = values.shape[1] - len(signal)
        noise = float(rest.clamp_min(0) / others) if len(signal) > MAX_RANK and others else 0.0
        signal = (signal - noise).clamp_min(0)
    keep = signal > 1e-3 * noise
    if not keep.any():  # y says nothing about x
        return Code(standard.mean, standard.scale, y.new_zeros(y[0].numel(), 1), y.new_ones(1))
    # Each axis gets the variance of its share of signal, so that axes of mere noise stay quiet.
    signal, total = signal[keep], signal[keep] + noise
    gain = signal.sqrt() / total / (signal / total).mean().sqrt()
    return Code(standard.mean, standard.scale, axes[:, keep], gain)


def principal_axes(values: Tensor) -> tuple[Tensor, Tensor]:
    """Variances and axes (size, rank) of centred rows, up to just over MAX_RANK of them."""
    _, singular, axes = torch.svd_lowrank(values, q=min(MAX_RANK + 8, *values.shape), niter=1)
    variances = singular.square() / len(values)
    keep = variances > NEGLIGIBLE * variances[0]
    return variances[keep], axes[:, keep]


def as_channels(fields: Tensor) -> Tensor:
    return fields.reshape(len(fields), -1, *fields.shape[-2:])
