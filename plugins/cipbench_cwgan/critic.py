"""The critic, and the penalty that keeps it near 1-Lipschitz (Gulrajani et al. 2017)."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from cipbench.learning.networks.blocks import Blocks, Design, conv3x3
from cipbench.learning.networks.network import DenseNet
from cipbench.learning.networks.unet import GridEmbedding, Kind, Shape, level_grids, patches


class DenseCritic(DenseNet):
    def __init__(self, inputs: int, y_size: int, design: Design) -> None:
        super().__init__(inputs, 1, y_size, design, y_depth=0)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x, self.embed(y))[:, 0]


class GridCritic(nn.Module):
    """Residual blocks down to a coarse grid, at up to four times the width, then dense layers."""

    def __init__(self, x_shape: Shape, y_shape: Shape, design: Design, kind: Kind) -> None:
        super().__init__()
        self.patch, grids = level_grids(x_shape[1:], kind)
        widths = [design.width * 2 ** min(level, 2) for level in range(len(grids))]
        self.embedding = GridEmbedding(y_shape, grids[0], self.patch, design, kind, depth=0)
        self.stem = conv3x3(x_shape[0] * self.patch**2, widths[0])
        self.levels = nn.Sequential(Blocks(design.depth, widths[0], design, field=True))
        for inputs, width in pairwise(widths):
            self.levels.append(nn.Conv2d(inputs, width, 3, stride=2, padding=1))
            self.levels.append(Blocks(design.depth, width, design, field=True))
        self.hidden = nn.Linear(widths[-1] * math.prod(grids[-1]), 128)
        self.head = nn.Linear(128, 1)
        self.activation = design.activation

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        h = self.levels(self.stem(patches(x, self.patch)) + self.embedding(y))
        hidden = self.activation(self.hidden(h.permute(0, 2, 3, 1).flatten(1)))
        return self.head(hidden)[:, 0].float()


def gradient_penalty(
    critic: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor, with_y: bool
) -> Tensor:
    """The mean of (|grad D| - 1)^2, with the gradient over x, and over y too if `with_y`."""
    x, y = x.detach().requires_grad_(), y.detach().requires_grad_(with_y)
    gradients = torch.autograd.grad(
        critic(x, y).sum(), [x, y] if with_y else [x], create_graph=True
    )
    norms = torch.cat([gradient.flatten(1) for gradient in gradients], 1).norm(dim=1)
    return (norms - 1).square().mean()
