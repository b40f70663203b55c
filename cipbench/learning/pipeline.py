"""A whole learned sampler: encode y, draw z from the model around any mean network, decode."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Generator, Tensor, nn

from cipbench.interfaces.noise import GaussianNoise
from cipbench.learning.batches import Batches, CaseGenerators, Crops, normal, per_draw, places
from cipbench.learning.mean_network import MeanNetwork, beside
from cipbench.learning.model import Model, Setup
from cipbench.learning.regions import Calibration, Centre, Example, Regions
from cipbench.learning.representations import Representation, Residual, Subspace
from cipbench.learning.training.team import Team
from cipbench.learning.training.trainer import Trainer, autocast, seeded
from cipbench.learning.training.weights import FlatWeights

if TYPE_CHECKING:
    from cipbench.interfaces.method import Context
    from cipbench.learning.options import LearningOptions

CHUNK_VALUES = 2**18  # of z, that pass through a network at once on a CPU
GPU_BYTES_A_VALUE = 2**13  # room for the widest network, the paper's, in float32
Measure = Callable[[Tensor, Generator], Tensor]
"""From the numbers of training pairs to their y in physical units, with any fresh noise."""
Sampler = Callable[[int, Generator], Tensor]
"""Makes that many draws in all, an equal run for each of its cases."""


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
        self._placed = options.kind == "residual" and not model.conditional
        y_shape = (2, *x.shape[1:]) if self._placed else y.shape
        self.setup = setup = Setup(options, x, y_shape, context)
        self.mean_network = self.new_mean_network() if options.mean_network else None
        self.model = model(self.mean_network.setup_around() if self.mean_network else setup)
        self.regions = Regions() if options.regions else None
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.to(context.device)

    @property
    def batched(self) -> bool:
        """Whether several cases may be drawn at once. Latents become x case by case."""
        return self.model.batched and self.options.representation != "latents"

    def new_mean_network(self) -> MeanNetwork:
        return MeanNetwork(self.setup)

    def learn(
        self, batches: Batches, measure: Measure, trainer: Trainer, sampling: Any, has_mean: bool
    ) -> None:
        """`sampling` are the options that the spread is matched with. With `has_mean`, the mean
        network and any regions are already trained, and the model gets the whole budget."""
        if not (mean := self.mean_network):
            return self.model.learn(batches, replace(trainer, pure=self.model.pure))
        if has_mean:
            return self.learn_around(mean, mean.residuals(batches, trainer), trainer, sampling)
        trainer, last = trainer.split(1 - self.options.regions)
        first, trainer = trainer.split(self.options.mean_network)
        mean.learn(batches, replace(first, pure=mean.pure), self.model.mean_recipe())
        self.learn_around(mean, mean.residuals(batches, trainer), trainer, sampling)
        if not self.regions:
            return None
        generator = last.generator()

        def example(rows: Tensor) -> Example:
            given = self.encode_y(measure(rows, generator))
            estimate = self.estimate(given)
            drawn = self.draw(given, estimate, len(rows), generator, sampling)
            return Example(self.centre(given, estimate), batches.z[rows], drawn)

        return self.regions.learn(example, batches.z, last)

    def learn_around(
        self, mean: MeanNetwork, residuals: Batches, trainer: Trainer, sampling: Any
    ) -> None:
        trainer = replace(trainer, pure=self.model.pure)
        with FlatWeights(mean, getattr(torch, self.options.precision)):  # cast once, for all steps
            self.model.learn(residuals, trainer)
        if self.options.spread_bands:
            mean.match_spread(self.model, residuals, trainer, sampling)

    def batches(self, x: Tensor, y: Tensor, clean: Tensor | None) -> Batches:
        """From the training pairs. `y` is after any features; `clean` is in physical units."""
        problem, device = self.context.problem, self.context.device
        z, noise = self.x.encode(x.to(device)), problem.noise
        finish: Callable[[Tensor, Generator], Tensor]
        if clean is None or noise is None:
            encode = self.encode_y if self._placed else self.y.encode
            rows, finish = encode(y.to(device)), lambda rows, _: rows
        elif (
            isinstance(noise, GaussianNoise)
            and isinstance(axes := self.y, Subspace)
            and "features" not in problem.offers
        ):
            # The axes are orthonormal in units of the noise, so it can be drawn in the few of them.
            rows = axes.encode(clean.to(device))
            finish = lambda rows, g: rows.addcmul_(axes.gain, normal(rows.shape, g))  # noqa: E731
        else:
            ours = type(noise) is GaussianNoise and "features" not in problem.offers
            rows, turn = clean.to(device), nullcontext() if ours or problem.thread_safe else Lock()

            def finish(rows: Tensor, generator: Generator) -> Tensor:
                with turn:
                    return self.encode_y(noise.resample(rows, generator))

        if self.options.kind == "residual":
            explained = self.x.explained if isinstance(self.x, Residual) else None
            return Crops(z, rows, finish, explained, self.setup.window[1:])
        return Batches(z, rows, finish)

    def encode_y(self, y: Tensor) -> Tensor:
        """(batch, *y) in physical units -> (batch, *self.y.shape)."""
        if self._placed:
            return places(self.x.shape[1:], y.device).expand(len(y), -1, -1, -1)
        if not self.model.conditional:
            return y.new_zeros(len(y), 1)
        problem = self.context.problem
        return self.y.encode(problem.features(y) if "features" in problem.offers else y)

    def sample(
        self, y: Tensor, draws: int, rngs: Sequence[np.random.Generator], sampling: Any
    ) -> Tensor:
        """(case, draws, *x) in physical units, for measurements (case, *y) on the device."""
        model, encoded = self.model, self.encode_y(y.float())

        def sampler(cases: slice) -> Sampler:
            given = encoded[cases]
            estimate = self.estimate(given)
            calibrated = self.calibration(self.centre(given, estimate)) if self.regions else None

            def some(count: int, generator: Generator) -> Tensor:
                z = self.draw(given, estimate, count, generator, sampling)
                return self.decode(calibrated(z) if calibrated else z, y[cases], generator)

            return some

        size = math.prod(self.x.shape)
        pure = model.pure and self.options.representation != "latents"
        return in_chunks(sampler, draws, size, rngs, self.context, model.clips, self.batched, pure)

    def estimate(self, given: Tensor) -> Tensor | None:
        """That of any mean network, for encoded measurements."""
        if not (mean := self.mean_network):
            return None
        with autocast(self.options, self.context.device):
            return mean.counted(mean.predict, given, whole=False)

    def draw(
        self,
        given: Tensor,
        estimate: Tensor | None,
        count: int,
        generator: Generator,
        sampling: Any,
    ) -> Tensor:
        """z (count, *z), for encoded measurements and any mean network's estimate of each."""
        seen = given if estimate is None else beside(estimate, given)
        with autocast(self.options, self.context.device):
            z = self.model.draw(seen, count, generator, sampling)
        if self.mean_network and estimate is not None:
            lift = self.x.unproject if self.model.unprojected else lambda z: z
            z = self.mean_network.around(estimate, z, lift)
        return z + per_draw(self.x.explained(given), count) if isinstance(self.x, Residual) else z

    def centre(self, given: Tensor, estimate: Tensor | None) -> Centre:
        """Of the draws around a mean network with a local scale."""
        assert estimate is not None
        mean, log_scale = estimate.chunk(2, 1)
        explained = self.x.explained(given) if isinstance(self.x, Residual) else 0 * mean
        return Centre(mean + explained, log_scale.exp(), explained)

    def calibration(self, centre: Centre) -> Calibration:
        assert self.regions
        network = partial(self.model.counted, self.regions.network, whole=False)
        return self.regions.calibration(centre, network)

    def decode(self, z: Tensor, y: Tensor, generator: Generator) -> Tensor:
        """(count, *x) in physical units. Latents need their one case's y (1, *y), and randomness
        for whatever they leave open of x."""
        values = self.x.unscale(z) if self.model.unprojected else self.x.decode(z)
        if self.options.representation != "latents":
            return values
        latents, seed = (
            self.context.problem.latents,
            torch.randint(2**62, (), generator=generator, device=z.device),
        )
        inside = values.double().numpy(force=True).clip(latents.low, latents.high)
        x = latents.to_x(inside, y[0].numpy(force=True), np.random.default_rng(int(seed)))
        return torch.as_tensor(x, dtype=torch.float32, device=z.device)


def in_chunks(
    sampler: Callable[[slice], Sampler],
    draws: int,
    size: int,
    rngs: Sequence[np.random.Generator],
    context: Context,
    clips: bool = True,
    batched: bool = False,
    pure: bool = False,
) -> Tensor:
    """(case, draws, *x) on the device, from calls that each fit its caches or memory.

    Args:
        sampler: Given some cases, works out what their draws share.
        size: Of what passes through a network for one draw.
        batched: Whether a call may have several cases. It then has all the draws of each, so a
            case's noise is the same as if it were alone.
        pure: Whether threads may make calls side by side.
    """
    room, device, quantity = CHUNK_VALUES, context.device, context.problem.x
    if device != "cpu":
        room = torch.cuda.get_device_properties(device).total_memory // GPU_BYTES_A_VALUE
    chunk = max(room // max(size, 128), 1)
    together = max(chunk // draws, 1) if batched else 1
    x = torch.empty((len(rngs), draws, *quantity.shape), dtype=torch.float32, device=device)
    groups = [slice(first, first + together) for first in range(0, len(rngs), together)]
    calls = [
        (number, part, [seeded(rng, device) for rng in rngs[cases]])
        for number, cases in enumerate(groups)
        for part in x[cases].split(chunk, 1)
    ]

    @torch.no_grad()
    def fill(call: tuple[int, Tensor, list[Generator]]) -> None:
        number, part, generators = call
        fields = samplers[number](len(part) * part.shape[1], CaseGenerators.of(generators))
        # Clipping would turn an infinity into a bound, and hide that the sampler blew up.
        fields = fields.nan_to_num(*[math.nan] * 3).reshape(part.shape)
        part.copy_(quantity.clipped(fields) if clips else fields)

    with Team.on_cores(len(calls)) if pure and device == "cpu" else Team() as team:
        samplers = team.map(torch.no_grad()(sampler), groups)
        team.map(fill, calls)
    return x
