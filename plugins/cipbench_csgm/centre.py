"""A regression for the middle of the posterior, so that only the residual is diffused."""

from dataclasses import replace

import numpy as np
import torch
from torch import Generator, Tensor, nn

from cipbench.learning.batches import Batches
from cipbench.learning.blocks import Design
from cipbench.learning.codes import Code
from cipbench.learning.model import Model
from cipbench.learning.networks import network_for
from cipbench.learning.training import Recipe, train_supervised


class Centre(nn.Module):
    seen_scale: Tensor
    """The size of the residual on training pairs, which brings it to unit variance."""
    new_scale: Tensor
    """What a drawn residual is multiplied by."""

    def __init__(self, x_code: Code, y_code: Code, design: Design) -> None:
        super().__init__()
        design = replace(design, style_size=0)
        self.network = network_for(
            x_code.shape, y_code.shape, design, False, pattern=x_code.pattern
        )
        channels, *grid = x_code.shape
        self.condition_shape = (
            channels + (y_code.shape[0] if y_code.layout == "grid" else 0),
            *grid,
        )
        self.register_buffer("seen_scale", torch.ones(()))
        self.register_buffer("new_scale", torch.ones(()))

    def learn(
        self, model: Model, batches: Batches, recipe: Recipe, rng: np.random.Generator
    ) -> None:
        def loss(x: Tensor, y: Tensor, _: Generator) -> Tensor:
            return ((self.network.predict(y) - x).square().flatten(1).mean(1) + 1e-12).sqrt().mean()

        train_supervised(model, self.network, loss, batches, recipe, rng)
        generator = model.seeded(rng)
        with torch.no_grad(), model.autocast():
            sizes = [
                loss(*batches.draw(model.options.batch, generator), generator) for _ in range(8)
            ]
        self.seen_scale.copy_(torch.stack(sizes).mean())

    def condition(self, centre: Tensor, y: Tensor) -> Tensor:
        return torch.cat([centre, y], 1) if y.ndim == 4 else centre

    @torch.no_grad()
    def residual(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        centre = self.network.predict(y)
        return (x - centre) / self.seen_scale, self.condition(centre, y)
