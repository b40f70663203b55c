"""A network for the posterior mean, which leaves a model only the scatter around it to learn.

    z = m(y) + sum_b s_b B_b r,        r ~ model(. | m(y), y)

On a grid the posterior is often narrow beside the prior, and least squares finds its mean far
sooner than any generative loss does (as in CorrDiff, Mardani et al. 2023). The B_b split a residual
into bands, and each s_b makes drawn residuals as large as true ones on held-out pairs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from cipbench.learning.batches import Batches
from cipbench.learning.model import Model, Setup
from cipbench.learning.training.recipe import Recipe
from cipbench.learning.training.trainer import Trainer, mean_square

MOST_BATCHES = 32  # that the spread is measured on
BLUR = 5  # pixels, which part the two bands


@dataclass(frozen=True)
class Residuals(Batches):
    """What the mean network leaves of z, and its estimate beside y."""

    source: Batches
    split: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

    def draw(self, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        return self.split(*replace(self.source, z=self.z, y=self.y).draw(count, generator))


class MeanNetwork(Model):
    """m(y), trained on the root of each example's squared error.

    Attributes:
        seen_scale: The size of the residual on training pairs, which brings it to unit variance.
        new_scale: The s_b.
    """

    pure = True
    seen_scale: Tensor
    new_scale: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.network = setup.network(outputs_x=True)
        self.register_buffer("seen_scale", torch.ones(()))
        self.register_buffer("new_scale", torch.ones(max(setup.options.spread_bands, 1)))

    def setup_around(self) -> Setup:
        """For the model of the residual."""
        z, y = self.setup.x.shape, self.setup.y_shape
        return replace(
            self.setup, y_shape=(z[0] + y[0] * (len(y) == len(z)), *z[1:]), around_mean=True
        )

    def learn(self, batches: Batches, trainer: Trainer, recipe: Recipe | None = None) -> None:
        def loss(z: Tensor, y: Tensor, _: Generator, block: float = 0.0) -> Tensor:
            return (mean_square(self.network.predict(y) - z, block) + 1e-12).sqrt().mean()

        weight = self.options.block_loss
        trainer.minimise(self.network, lambda z, y, g: loss(z, y, g, weight), batches, recipe)
        generator, size = trainer.generator(), self.options.batch
        with torch.no_grad(), trainer.autocast():
            sizes = [loss(*batches.draw(size, generator), generator) for _ in range(8)]
        self.new_scale.copy_(self.seen_scale.copy_(torch.stack(sizes).mean()))

    def draw(self, y: Tensor, count: int, generator: Generator, sampling: object) -> Tensor:
        return self.counted(self.network.predict, y, whole=False)

    def residuals(self, batches: Batches, trainer: Trainer) -> Batches:
        @torch.no_grad()
        def split(z: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
            with trainer.autocast():
                mean = self.network.predict(y)
            return (z - mean) / self.seen_scale, beside(mean, y)

        return Residuals(batches.z, batches.y, batches.finish, batches, split)

    def rescaled(self, residuals: Tensor) -> Tensor:
        return (self._bands(residuals) * self.new_scale).sum(-1)

    @torch.no_grad()
    def match_spread(
        self, model: Model, residuals: Batches, trainer: Trainer, sampling: object
    ) -> None:
        """Set the s_b on pairs that the mean network has not seen. It errs less on its own training
        pairs, so draws would otherwise be too narrow."""
        held_out, generator = residuals.hold_out()[1], trainer.generator()
        size, squares = self.options.batch, []
        for _ in range(min(max(math.ceil(2 * len(held_out.z) / size), 4), MOST_BATCHES)):
            true, y = held_out.draw(size, generator)
            with trainer.autocast():
                drawn = model.draw(y, size, generator, sampling)
            both = (self.setup.x.unproject(true) if model.unprojected else true, drawn)
            sums = [self._bands(r).square().sum(tuple(range(r.ndim))) for r in both]
            squares.append(torch.stack(sums))
        true, drawn = torch.stack(squares).sum(0)
        self.new_scale.copy_(self.seen_scale * (true / drawn).sqrt())

    def _bands(self, residuals: Tensor) -> Tensor:
        """Parts that add up to the residuals, on a last axis. A mean over a region depends on the
        coarse one alone."""
        if len(self.new_scale) == 1:
            return residuals[..., None]
        coarse = F.avg_pool2d(F.pad(residuals, [BLUR // 2] * 4, "replicate"), BLUR, 1)
        return torch.stack([residuals - coarse, coarse], -1)


def beside(mean: Tensor, y: Tensor) -> Tensor:
    """A vector y has no place beside a field, which then speaks for it."""
    return torch.cat([mean, y], 1) if y.ndim == mean.ndim else mean
