"""Generative models of what a regression leaves of a field.

On a grid the posterior is often narrow beside the prior, and a regression finds its middle far
sooner than any generative loss does.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from cipbench.learning.batches import Batches
from cipbench.learning.blocks import Design
from cipbench.learning.codes import Code
from cipbench.learning.losses import mean_square
from cipbench.learning.method import LearnedMethod
from cipbench.learning.model import Model
from cipbench.learning.networks import kind_for, network_for
from cipbench.learning.training import Recipe, train_supervised

CALIBRATION_BATCHES = 32
COARSE = 32.0  # the weight of block means in the losses of a `local` layout
BLUR = 5  # pixels, which part the two bands of a `local` residual


class Centre(nn.Module):
    seen_scale: Tensor
    """The size of the residual on training pairs, which brings it to unit variance."""
    new_scale: Tensor
    """What each of a drawn residual's `bands` is multiplied by."""

    def __init__(self, x_code: Code, y_code: Code, design: Design) -> None:
        super().__init__()
        kind = kind_for(x_code.layout)
        self.network = network_for(
            x_code.shape, y_code.shape, design, False, kind=kind, pattern=x_code.pattern
        )
        self.register_buffer("seen_scale", torch.ones(()))
        self.register_buffer("new_scale", torch.ones(2 if kind == "local" else 1))

    def bands(self, residuals: Tensor) -> Tensor:
        """Parts that add up to the residuals, on a last axis. In a picture, the fine and the
        coarse are calibrated apart, since a mean over a region depends on the coarse alone."""
        if len(self.new_scale) == 1:
            return residuals[..., None]
        coarse = F.avg_pool2d(F.pad(residuals, [BLUR // 2] * 4, "replicate"), BLUR, 1)
        return torch.stack([residuals - coarse, coarse], -1)

    def loss(self, x: Tensor, y: Tensor, _: Generator, coarse: float = 0.0) -> Tensor:
        return (mean_square(self.network.predict(y) - x, coarse) + 1e-12).sqrt().mean()


@dataclass(frozen=True)
class Residuals(Batches):
    """What the centre leaves of x, and the centre beside y."""

    source: Batches
    split: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

    def draw(self, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        return self.split(*replace(self.source, x=self.x, y=self.y).draw(count, generator))


class CentredModel(Model):
    """Subclasses learn and draw as if there were no centre, given a y of shape `given`."""

    centre_recipe: ClassVar[Recipe] = Recipe()

    def __init__(self, method: LearnedMethod, x_code: Code, y_code: Code) -> None:
        super().__init__(method, x_code, y_code)
        self.centre, self.given = None, y_code.shape
        self.coarse = COARSE if x_code.layout == "local" else 0.0
        if len(x_code.shape) == 3 and self.options.centre:
            self.centre = Centre(x_code, y_code, Design(self.options.width, self.options.depth))
            channels, *grid = x_code.shape
            self.given = (channels + (y_code.shape[0] if y_code.layout == "grid" else 0), *grid)

    @abstractmethod
    def learn_rest(self, batches: Batches, start: float, rng: np.random.Generator) -> None:
        """`start` is the share of the budget that is already spent."""

    @abstractmethod
    def draw_rest(self, y: Tensor, count: int, generator: Generator, fitting: bool) -> Tensor:
        """For one y or `count` of them. While `fitting`, no sampling option may have effect."""

    def learn(self, batches: Batches, rng: np.random.Generator) -> None:
        if not self.centre:
            return self.learn_rest(batches, 0.0, rng)
        self.learn_centre(self.centre, batches, rng)
        residuals = Residuals(batches.x, batches.y, batches.finish, batches, self._split)
        self.learn_rest(residuals, self.options.centre, rng)
        return self._calibrate(self.centre, residuals.hold_out()[1], self.seeded(rng))

    def learn_centre(self, centre: Centre, batches: Batches, rng: np.random.Generator) -> None:
        decay = getattr(self.options, "weight_decay", self.centre_recipe.weight_decay)
        recipe = replace(self.centre_recipe, weight_decay=decay, span=(0, self.options.centre))
        train_supervised(
            self, centre.network, partial(centre.loss, coarse=self.coarse), batches, recipe, rng
        )
        generator, size = self.seeded(rng), self.options.batch
        with torch.no_grad(), self.autocast():
            sizes = [centre.loss(*batches.draw(size, generator), generator) for _ in range(8)]
        centre.seen_scale.copy_(torch.stack(sizes).mean())

    def draw(self, y: Tensor, count: int, generator: Generator) -> Tensor:
        if not self.centre:
            return self.draw_rest(y, count, generator, fitting=False)
        middle = self.counted(self.centre.network.predict, y, whole=False)
        rest = self.draw_rest(_beside(middle, y), count, generator, fitting=False)
        return middle + (self.centre.bands(rest) * self.centre.new_scale).sum(-1)

    @torch.no_grad()
    def _split(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        assert self.centre is not None
        with self.autocast():
            middle = self.centre.network.predict(y)
        return (x - middle) / self.centre.seen_scale, _beside(middle, y)

    @torch.no_grad()
    def _calibrate(self, centre: Centre, held_out: Batches, generator: Generator) -> None:
        """Scale drawn residuals to the size of true ones on pairs that the centre has not seen.

        It errs less on its own training pairs, so draws would be too narrow.
        """
        size, true, drawn = self.options.batch, [], []
        for _ in range(min(max(math.ceil(2 * len(held_out.x) / size), 4), CALIBRATION_BATCHES)):
            residual, given = held_out.draw(size, generator)
            true.append(centre.bands(residual).square().sum((0, 1, 2, 3)))
            with self.autocast():
                rest = self.draw_rest(given, size, generator, fitting=True)
            drawn.append(centre.bands(rest).square().sum((0, 1, 2, 3)))
        ratio = (torch.stack(true).sum(0) / torch.stack(drawn).sum(0)).sqrt()
        centre.new_scale.copy_(centre.seen_scale * ratio)


def _beside(middle: Tensor, y: Tensor) -> Tensor:
    return torch.cat([middle, y], 1) if y.ndim == 4 else middle
