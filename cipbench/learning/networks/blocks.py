"""Residual blocks for vectors (batch, width) and for fields (batch, width, rows, columns)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cipbench.learning.batches import per_channel


class Modulation(nn.Module):
    """Scales and shifts each channel by a style vector, such as a noise level's embedding.

    Vectors are normalised first. Fields are not: on a CPU that costs more than it gains.
    """

    def __init__(self, width: int, style_size: int) -> None:
        super().__init__()
        self.affine = zeroed(nn.Linear(style_size, 2 * width)) if style_size else None

    def forward(self, h: Tensor, style: Tensor | None) -> Tensor:
        if h.ndim == 2:
            h = layer_norm(h)
        if self.affine is None:
            return h
        scale, shift = per_channel(self.affine(style), h).chunk(2, 1)
        return torch.addcmul(shift, h, scale + 1)


@dataclass(frozen=True)
class Design:
    """What the blocks of a network look like.

    Attributes:
        width: Units, or the channels of a U-Net's first level.
        depth: Blocks in all, or at each level.
        style_size: Of the vector that modulates every block, such as a noise level's embedding.
        norm: Made from a block's width and `style_size`, and called with its input and the style.
        gated: Whether a second layer multiplies each block's hidden one (Shazeer 2020).
    """

    width: int
    depth: int
    style_size: int = 0
    norm: Callable[[int, int], nn.Module] | None = Modulation
    activation: Callable[[Tensor], Tensor] = F.silu
    gated: bool = False


class Block(nn.Module):
    def __init__(self, width: int, design: Design, field: bool) -> None:
        super().__init__()
        layer = conv3x3 if field else nn.Linear
        self.norm = design.norm(width, design.style_size) if design.norm else None
        self.inner, self.outer = layer(width, width), layer(width, width)
        self.gate = layer(width, width) if design.gated else None
        self.activation = design.activation
        self.outer.weight.data.mul_(0.1)  # a deep stack starts near the identity

    def forward(self, h: Tensor, style: Tensor | None = None) -> Tensor:
        normed = self.norm(h, style) if self.norm else h
        hidden = self.activation(self.inner(normed))
        return h + self.outer(hidden * self.gate(normed) if self.gate else hidden)


class Blocks(nn.ModuleList):
    def __init__(self, count: int, width: int, design: Design, field: bool) -> None:
        super().__init__(Block(width, design, field) for _ in range(count))

    def forward(self, h: Tensor, style: Tensor | None = None) -> Tensor:
        for block in self:
            h = block(h, style)
        return h


def uncast(h: Tensor) -> torch.autocast:
    """For operations that a GPU's autocast would take to float32, at a cast each way."""
    return torch.autocast(h.device.type, enabled=False)


def layer_norm(h: Tensor) -> Tensor:
    """Over all but the batch. Its kernel sums in float32 whatever the input."""
    with uncast(h):
        return F.layer_norm(h, h.shape[1:])


def instance_moments(h: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel's mean, the field less it, and 1 / sd.

    Written out, since torch's own kernels are many times slower on narrow channels-last fields.
    """
    mean = h.mean((2, 3), keepdim=True)
    centred = h - mean
    return mean, centred, ((centred * centred).mean((2, 3), keepdim=True) + 1e-5).rsqrt()


def conv3x3(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def zeroed(layer: nn.Linear | nn.Conv2d) -> nn.Module:
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer
