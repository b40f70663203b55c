"""Networks from (x, y, style) to something shaped like x.

`embed(y)` is apart from `forward`, so that a sampler runs it once a case and not once a step.
"""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cipbench.learning.blocks import Blocks, Design, conv3x3

Shape = tuple[int, ...]
Kind = Literal["grid", "local", "plain"]
COARSEST = 4  # a U-Net halves the grid until no side is longer than this
LEVELS = {"local": 3, "plain": 4}
ACROSS = Design(128, 2, gated=True)
SEEDED = 8  # a vector y enters as a grid of this side
MASKS = 4


class Network(nn.Module):
    embedding: nn.Module
    head: nn.Linear | nn.Conv2d

    def embed(self, y: Tensor) -> Tensor:
        return self.embedding(y)

    def predict(self, y: Tensor) -> Tensor:
        """For a network that takes neither x nor a style."""
        return self(None, self.embed(y))


class DenseNet(Network):
    """A residual MLP. `summary` squeezes y through that many numbers, against overfitting."""

    def __init__(
        self, inputs: int, outputs: int, y_size: int, design: Design, y_depth: int, summary: int = 0
    ) -> None:
        super().__init__()
        width = design.width
        self.embedding = nn.Sequential(
            nn.Linear(y_size, width),
            Blocks(y_depth, width, replace(design, style_size=0), field=False),
            *([nn.Linear(width, summary), nn.Linear(summary, width)] if summary else []),
        )
        self.stem = nn.Linear(inputs, width) if inputs else None
        self.blocks = Blocks(design.depth, width, design, field=False)
        self.head = nn.Linear(width, outputs)

    def forward(self, x: Tensor | None, context: Tensor, style: Tensor | None = None) -> Tensor:
        h = self.stem(x) + context if self.stem else context
        return self.head(self.blocks(h, style)).float()


class UNet(Network):
    """A residual U-Net for any grid.

    It works on 2x2 patches, which quarters the cost. Priors here are not stationary and physics
    is not local, so it has a learned position map and an MLP across the coarsest level. A `local`
    one lacks those two, and so runs on fields of any size. A `plain` one lacks all three.

    With a code's `pattern` it paints the field as layers of a level under a soft mask, which
    draws a sharp edge far more easily than a linear head.
    """

    pattern: Tensor | None

    def __init__(
        self,
        inputs: int,
        outputs: Shape,
        y_shape: Shape,
        design: Design,
        y_depth: int,
        kind: Kind,
        pattern: Tensor | None,
    ) -> None:
        super().__init__()
        channels, self.rows, self.columns = outputs
        patch, grids = level_grids(outputs[1:], kind)
        doublings = 3 if kind == "plain" else 2
        widths = [design.width * 2 ** min(level, doublings) for level in range(len(grids))]
        self.patch, steps = patch, list(pairwise(widths))

        self.embedding = GridEmbedding(y_shape, grids[0], patch, design, kind, y_depth)
        self.stem = conv3x3(inputs * patch**2, widths[0]) if inputs else None
        self.descent = nn.ModuleList(Blocks(design.depth, w, design, field=True) for w in widths)
        self.down = nn.ModuleList(nn.Conv2d(a, b, 3, stride=2, padding=1) for a, b in steps)
        size = widths[-1] * math.prod(grids[-1])
        self.across = None
        if kind == "grid":
            self.across = nn.Sequential(
                nn.Linear(size, ACROSS.width),
                Blocks(ACROSS.depth, ACROSS.width, ACROSS, field=False),
                nn.Linear(ACROSS.width, size),
            )
        self.up = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in steps)
        self.ascent = nn.ModuleList(Blocks(design.depth, w, design, field=True) for w in widths)
        self.head = conv3x3(widths[0], channels * patch**2 * (1 if pattern is None else 2 * MASKS))
        self.register_buffer("pattern", pattern)

    def forward(self, x: Tensor | None, context: Tensor, style: Tensor | None = None) -> Tensor:
        h = self.stem(patches(x, self.patch)) + context if self.stem and x is not None else context
        skips = []
        for level, blocks in enumerate(self.descent):
            h = blocks(self.down[level - 1](h) if level else h, style)
            skips.append(h)
        if self.across:
            cells = h.permute(0, 2, 3, 1)  # the order in memory
            h = h + self.across(cells.flatten(1)).view(cells.shape).permute(0, 3, 1, 2)
        for level in reversed(range(len(skips))):
            if level < len(self.up):
                skip, doubled = skips[level], F.interpolate(self.up[level](h), scale_factor=2.0)
                h = skip + crop(doubled, *skip.shape[2:])
            h = self.ascent[level](h, style)
        h = self.head(h)
        h = h if self.pattern is None else paint(h)
        fields = crop(F.pixel_shuffle(h, self.patch), self.rows, self.columns).float()
        return fields if self.pattern is None else fields - self.pattern


class GridEmbedding(nn.Module):
    """y, as a field on the grid of x or as a vector, to a U-Net's first level."""

    def __init__(
        self, y_shape: Shape, grid: Shape, patch: int, design: Design, kind: Kind, depth: int
    ) -> None:
        super().__init__()
        width, self.patch = design.width, patch
        if len(y_shape) == 1:
            self.stem: nn.Module = nn.Sequential(
                nn.Linear(y_shape[0], 128),
                nn.SiLU(),
                nn.Linear(128, width * SEEDED**2),
                nn.Unflatten(1, (width, SEEDED, SEEDED)),
                nn.Upsample((grid[0], grid[1])),
            )
        else:
            self.stem = conv3x3(y_shape[0] * patch**2, width)
        self.position = nn.Parameter(torch.zeros(*grid, width)) if kind == "grid" else None
        self.blocks = Blocks(depth, width, replace(design, style_size=0), field=True)

    def forward(self, y: Tensor) -> Tensor:
        h = self.stem(patches(y, self.patch) if y.ndim == 4 else y)
        if self.position is not None:
            h = h + self.position.permute(2, 0, 1).to(h.dtype)
        return self.blocks(h.contiguous(memory_format=torch.channels_last))


def network_for(
    x_shape: Shape,
    y_shape: Shape,
    design: Design,
    takes_x: bool,
    y_depth: int = 0,
    summary: int = 0,
    kind: Kind = "grid",
    pattern: Tensor | None = None,
) -> Network:
    """The network that suits a code of x. `y_depth` blocks work on y alone."""
    size = x_shape[0]
    if len(x_shape) > 1:
        return UNet(takes_x * size, x_shape, y_shape, design, y_depth, kind, pattern)
    return DenseNet(takes_x * size, size, y_shape[0], design, y_depth, summary)


def kind_for(layout: str) -> Kind:
    return "local" if layout == "local" else "grid"


def paint(h: Tensor) -> Tensor:
    """Each layer covers those before it with its level, as far as its mask says."""
    # With channels last, a layer's few channels would be too short a run for vector instructions.
    levels, masks = h.contiguous().chunk(2, 1)
    layers = zip((levels + 1).chunk(MASKS, 1), (4 * masks).sigmoid().chunk(MASKS, 1), strict=True)
    field = torch.mul(*next(layers))
    for level, mask in layers:
        field = torch.lerp(field, level, mask)
    return field


def level_grids(grid: Shape, kind: Kind) -> tuple[int, list[Shape]]:
    """The patch size, and the grid at each level."""
    patch = 1 if kind == "plain" else 2
    grids = [tuple(-(-side // patch) for side in grid)]
    while len(grids) < LEVELS[kind] if kind in LEVELS else max(grids[-1]) > COARSEST:
        grids.append(tuple(-(-side // 2) for side in grids[-1]))
    return patch, grids


def patches(fields: Tensor, patch: int) -> Tensor:
    rows, columns = fields.shape[2:]
    if rows % patch or columns % patch:
        fields = F.pad(fields, (0, -columns % patch, 0, -rows % patch))
    return F.pixel_unshuffle(fields, patch).contiguous(memory_format=torch.channels_last)


def crop(fields: Tensor, rows: int, columns: int) -> Tensor:
    return fields if fields.shape[2:] == (rows, columns) else fields[..., :rows, :columns]
