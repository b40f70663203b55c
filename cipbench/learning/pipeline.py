"""A whole learned sampler: encode y, draw z from the model around any mean network, decode."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Generator, Tensor, nn

from cipbench.interfaces.noise import GaussianNoise
from cipbench.learning.batches import Batches, Crops, normal
from cipbench.learning.mean_network import MeanNetwork, beside
from cipbench.learning.model import Model, Setup
from cipbench.learning.representations import Representation, Residual, Subspace
from cipbench.learning.training import Trainer, autocast, seeded

if TYPE_CHECKING:
    from cipbench.interfaces.method import Context
    from cipbench.learning.options import LearningOptions

CHUNK_VALUES = 2**18  # of z, that pass through a network at once on a CPU
GPU_BYTES_A_VALUE = 2**13  # room for the widest network, the paper's, in float32


class Pipeline(nn.Module):
    """The parts of a fit, which are saved and loaded together.

    Args:
        model: The class of the method's own part.
        options: With no null left.
        x: The representation of x.
        y: That of y.
    """

    def __init__(
        self,
        model: type[Model],
        options: LearningOptions,
        x: Representation,
        y: Representation,
        context: Context,
    ) -> None:
        super().__init__()
        self.options, self.x, self.y, self.context = options, x, y, context
        self.setup = setup = Setup(options, x, y.shape, context)
        self.mean_network = MeanNetwork(setup) if options.mean_network else None
        self.model = model(self.mean_network.setup_around() if self.mean_network else setup)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.to(context.device)

    def learn(
        self, batches: Batches, trainer: Trainer, sampling: Any, has_mean: bool = False
    ) -> None:
        """`sampling` are the options that the spread is matched with. With `has_mean`, the mean
        network is already trained, and the model gets the whole budget."""
        if not (mean := self.mean_network):
            return self.model.learn(batches, trainer)
        if not has_mean:
            first, trainer = trainer.split(self.options.mean_network)
            mean.learn(batches, first, self.model.mean_recipe())
        self.model.learn(residuals := mean.residuals(batches, trainer), trainer)
        if self.options.spread_bands:
            mean.match_spread(self.model, residuals, trainer, sampling)
        return None

    def batches(self, x: Tensor, y: Tensor, clean: Tensor | None) -> Batches:
        """From the training pairs. `y` is after any features; `clean` is in physical units."""
        problem, device = self.context.problem, self.context.device
        z, noise = self.x.encode(x.to(device)), problem.noise
        finish: Callable[[Tensor, Generator], Tensor]
        if clean is None or noise is None:
            rows, finish = self.y.encode(y.to(device)), lambda rows, _: rows
        elif (
            isinstance(noise, GaussianNoise)
            and isinstance(axes := self.y, Subspace)
            and "features" not in problem.offers
        ):
            # The axes are orthonormal in units of the noise, so it can be drawn in the few of them.
            rows = axes.encode(clean.to(device))
            finish = lambda rows, g: rows.addcmul_(axes.gain, normal(rows.shape, g))  # noqa: E731
        else:
            rows, finish = clean.to(device), lambda rows, g: self.encode_y(noise.resample(rows, g))
        if isinstance(self.x, Residual):
            return Crops(z, rows, finish, self.x.explained, self.setup.window[1:])
        return Batches(z, rows, finish)

    def encode_y(self, y: Tensor) -> Tensor:
        """(batch, *y) in physical units -> (batch, *self.y.shape)."""
        if not self.model.conditional:
            return y.new_zeros(len(y), 1)
        problem = self.context.problem
        return self.y.encode(problem.features(y) if "features" in problem.offers else y)

    @torch.no_grad()
    def sample(
        self, y: np.ndarray, draws: int, rng: np.random.Generator, sampling: Any
    ) -> np.ndarray:
        """(draws, *x) in physical units, for one measurement (*y)."""
        device, model = self.context.device, self.model
        given = self.encode_y(torch.as_tensor(y[None], dtype=torch.float32, device=device))
        lift = self.x.unproject if model.unprojected else lambda z: z

        def some(count: int, generator: Generator) -> Tensor:
            with autocast(self.options, device):
                if self.mean_network:
                    mean = self.mean_network.draw(given, 1, generator, sampling)
                    rest = model.draw(beside(mean, given), count, generator, sampling)
                else:
                    z = model.draw(given, count, generator, sampling)
            if self.mean_network:
                z = lift(mean) + self.mean_network.rescaled(rest)
            z = z + self.x.explained(given) if isinstance(self.x, Residual) else z
            return self.x.unscale(z) if model.unprojected else self.x.decode(z)

        return in_chunks(some, draws, math.prod(self.x.shape), rng, self.context, model.clips)


def in_chunks(
    draw: Callable[[int, Generator], Tensor],
    draws: int,
    size: int,
    rng: np.random.Generator,
    context: Context,
    clips: bool = True,
) -> np.ndarray:
    """(draws, *x) from calls of `draw(count, generator)` that each fit the device's caches or
    memory, given the `size` of what passes through a network for one draw."""
    room, generator, quantity = CHUNK_VALUES, seeded(rng, context.device), context.problem.x
    if context.device != "cpu":
        room = torch.cuda.get_device_properties(context.device).total_memory // GPU_BYTES_A_VALUE
    chunk, x = max(room // max(size, 128), 1), np.empty((draws, *quantity.shape), np.float32)
    for start in range(0, draws, chunk):
        # Clipping would turn an infinity into a bound, and hide that the sampler blew up.
        fields = draw(min(chunk, draws - start), generator).nan_to_num(*[math.nan] * 3)
        x[start : start + chunk] = fields.reshape(-1, *quantity.shape).cpu().numpy()
    return quantity.clipped(x) if clips else x
