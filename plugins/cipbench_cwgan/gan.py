"""What the two GANs share: networks, the two losses, and one-step sampling."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from cipbench.learning.batches import Batches, normal
from cipbench.learning.blocks import Design, per_channel
from cipbench.learning.centred import CentredModel
from cipbench.learning.codes import Code
from cipbench.learning.method import LearnedMethod
from cipbench.learning.networks import kind_for, network_for
from cipbench.learning.training import Objective, Recipe, train
from cipbench_cwgan.critic import DenseCritic, GridCritic, gradient_penalty

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": F.silu,
    "elu": F.elu,
    "leaky_relu": partial(F.leaky_relu, negative_slope=0.1),
}


def gan_defaults(**own: float) -> dict[str, dict[str, float]]:
    """Both GANs get the same networks and budget in each layout."""
    dense = {"batch": 256, "learning_rate": 1e-3, "depth": 3, **own}
    grid = {"batch": 16, "learning_rate": 5e-4, "width": 16, "depth": 1, **own}
    return {
        "vector": {"examples": 3_000_000, "width": 128, **dense},
        "subspace": {"examples": 4_000_000, "width": 256, **dense},
        "grid": {"examples": 604_000, "centre": 0.9, **grid},
        "local": {"examples": 720_000, "centre": 0.81, "crop": 48, **grid},
    }


class GanModel(CentredModel):
    # These give the centre the steps that the score model's takes.
    centre_recipe = Recipe(weight_decay=0.15, batch_factor=4, rate_factor=6)
    slots: ClassVar[int]
    """How many fields the critic sees at once."""
    penalises_y: ClassVar[bool]
    drift: ClassVar[float]
    noise_field: ClassVar[bool]
    """Whether the generator takes white noise shaped like x, as well as z."""
    generator_norm: ClassVar[type[nn.Module]]
    critic_norm: ClassVar[type[nn.Module] | None]

    def __init__(self, method: LearnedMethod, x_code: Code, y_code: Code) -> None:
        super().__init__(method, x_code, y_code)
        options, (size, *grid) = self.options, self.window
        activation = ACTIVATIONS[options.activation]
        design = Design(
            options.width, options.depth, options.latent_size, self.generator_norm, activation
        )
        kind = "plain" if options.plain else kind_for(x_code.layout)
        self.generator = network_for(
            x_code.shape,
            self.given,
            design,
            self.noise_field,
            kind=kind,
            pattern=None if options.plain or self.centre else x_code.pattern,
        )
        design = replace(design, style_size=0, norm=self.critic_norm if grid else None)
        self.critic = (
            GridCritic((self.slots * size, *grid), self.given, design, kind)
            if grid
            else DenseCritic(self.slots * size, y_code.shape[0], design)
        )

    @abstractmethod
    def real_and_fake(self, x: Tensor, y: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """What the critic should score high and low, for one batch."""

    def noise(self, count: int, y: Tensor, generator: Generator) -> tuple[Tensor | None, Tensor]:
        field = self.noise_like_x(count, y, generator) if self.noise_field else None
        return field, normal((count, self.options.latent_size), generator)

    def generate(self, y: Tensor, generator: Generator) -> Tensor:
        field, z = self.noise(len(y), y, generator)
        return self.generator(field, self.generator.embed(y), z)

    def critic_loss(self, batches: Batches, generator: Generator) -> Tensor:
        x, y = batches.draw(self.options.batch, generator)
        count = math.ceil(self.options.penalty_share * len(x))
        with self.autocast():
            with torch.no_grad():
                real, fake = self.real_and_fake(x, y, generator)
            high, low = self.critic(torch.cat([real, fake]), torch.cat([y, y])).chunk(2)
            share = torch.rand(count, generator=generator, device=x.device)
            between = torch.lerp(real[:count], fake[:count], per_channel(share, real))
            penalty = gradient_penalty(self.critic, between, y[:count], self.penalises_y)
        return (low - high + self.drift * high**2).mean() + self.options.penalty * penalty

    def generator_loss(self, batches: Batches, generator: Generator) -> Tensor:
        x, y = batches.draw(self.options.batch, generator)
        with self.autocast():
            real, fake = self.real_and_fake(x, y, generator)
            loss = -self.critic(fake, y).mean()
            return loss + self.critic(real, y).mean() if real.requires_grad else loss

    def learn_rest(self, batches: Batches, start: float, rng: np.random.Generator) -> None:
        batches = batches.hold_out()[0] if self.centre else batches
        objectives = [
            Objective(self.critic, partial(self.critic_loss, batches), self.options.critic_steps),
            Objective(self.generator, partial(self.generator_loss, batches)),
        ]
        anneal = self.options.anneal
        recipe = Recipe(
            (0.5, 0.9),
            average=0.99 if anneal else 0.0,
            anneal=anneal,
            clip=None,
            muon=False,
            span=(start, 1),
        )
        train(self, objectives, recipe, rng)

    def draw_rest(self, y: Tensor, count: int, generator: Generator, fitting: bool) -> Tensor:
        context = self.counted(self.generator.embed, y, whole=False)
        field, z = self.noise(count, y, generator)
        return self.counted(self.generator, field, context.expand(count, *context.shape[1:]), z)
