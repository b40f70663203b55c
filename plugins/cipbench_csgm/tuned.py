"""The tuned score model: how it trains and how it draws."""

import numpy as np
import torch
from torch import Generator, Tensor

from cipbench.learning.batches import Batches
from cipbench.learning.blocks import Design
from cipbench.learning.centred import CentredModel
from cipbench.learning.codes import Code
from cipbench.learning.diffusion import (
    STYLE_SIZE,
    Denoiser,
    drowning_level,
    noise_levels,
    solve,
)
from cipbench.learning.method import LearnedMethod
from cipbench.learning.networks import kind_for, network_for
from cipbench.learning.training import Recipe, train_supervised


class ScoreModel(CentredModel):
    defaults = {
        "vector": {
            "examples": 3_000_000,
            "batch": 256,
            "learning_rate": 4e-3,
            "weight_decay": 0.1,
            "width": 96,
            "depth": 4,
            "sigma_typical": 0.2,
            "sigma_data": 1.0,
            "steps": 32,
            "sigma_min": 0.003,
        },
        "subspace": {
            "examples": 3_000_000,
            "batch": 512,
            "learning_rate": 2e-3,
            "weight_decay": 0.0,
            "width": 256,
            "depth": 3,
            "sigma_typical": 1.0,
            "sigma_data": 0.05,
            "steps": 12,
            "sigma_min": 0.1,
        },
        "grid": {
            "examples": 680_000,
            "centre": 0.8,
            "batch": 64,
            "learning_rate": 3e-3,
            "weight_decay": 0.15,
            "width": 16,
            "depth": 1,
            "sigma_typical": 1.5,
            "sigma_data": 0.5,
            "steps": 10,
            "sigma_min": 0.05,
        },
    }
    defaults["local"] = defaults["grid"] | {
        "examples": 900_000,
        "centre": 0.65,
        "crop": 48,
        "sigma_typical": 2.0,
    }
    sigma_max: Tensor

    def __init__(self, method: LearnedMethod, x_code: Code, y_code: Code) -> None:
        super().__init__(method, x_code, y_code)
        small = x_code.layout == "vector" and 2 * x_code.shape[0] < self.options.width
        field = len(x_code.shape) == 3
        design = Design(self.options.width, self.options.depth, STYLE_SIZE, gated=not field)
        summary = 2 * x_code.shape[0] if small else 0
        y_depth, kind = design.depth // 2 or 1, kind_for(x_code.layout)
        network = network_for(x_code.shape, self.given, design, True, y_depth, summary, kind)
        self.denoiser = Denoiser(network, self.options.sigma_data)
        self.register_buffer("sigma_max", torch.ones(()))

    def learn_rest(self, batches: Batches, start: float, rng: np.random.Generator) -> None:
        def loss(x: Tensor, y: Tensor, generator: Generator) -> Tensor:
            return self.denoiser.loss(x, y, self.options.sigma_typical, generator, self.coarse)

        generator = self.seeded(rng)
        some = [batches.draw(32, generator)[0] for _ in range(8)]
        self.sigma_max.copy_(drowning_level(torch.cat(some)))
        recipe = Recipe(weight_decay=self.options.weight_decay, span=(start, 1))
        train_supervised(self, self.denoiser, loss, batches, recipe, rng)

    def draw_rest(self, y: Tensor, count: int, generator: Generator, fitting: bool) -> Tensor:
        return self.solved(*self.begin(y, count, generator), fitting)

    def begin(self, y: Tensor, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        """The noise that draws start from, and what the network makes of y."""
        context = self.counted(self.denoiser.network.embed, y, whole=False)
        return self.sigma_max * self.noise_like_x(count, y, generator), context

    def solved(self, noise: Tensor, context: Tensor, fitting: bool) -> Tensor:
        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            return self.counted(self.denoiser, x, sigma, context)

        solver = self.defaults[self.x_code.layout] if fitting else vars(self.options)
        sigmas = noise_levels(float(self.sigma_max), solver["sigma_min"], solver["steps"])
        # Noise around zero would pull every draw towards the prior's mean.
        mean = denoise(torch.zeros_like(noise[: len(context)]), self.sigma_max[None])
        return solve(denoise, mean + noise, sigmas)
