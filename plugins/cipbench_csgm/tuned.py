"""The tuned score model: how it trains and how it draws."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from cipbench import Method
from cipbench.learning.batches import Batches, normal
from cipbench.learning.blocks import Design
from cipbench.learning.codes import Code
from cipbench.learning.model import Model
from cipbench.learning.networks import network_for
from cipbench.learning.training import Recipe, train_supervised
from cipbench_csgm.centre import Centre
from cipbench_csgm.diffusion import STYLE_SIZE, Denoiser, matching_loss, noise_levels, solve

SIGMA_SPREAD = 1.2  # of ln sigma in training
CENTRE_SHARE = 0.75  # of the budget
CALIBRATION_BATCHES = 32


class ScoreModel(Model):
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
            "examples": 640_000,
            "batch": 32,
            "learning_rate": 2e-3,
            "weight_decay": 0.02,
            "width": 16,
            "depth": 1,
            "sigma_typical": 1.5,
            "sigma_data": 0.5,
            "steps": 10,
            "sigma_min": 0.05,
        },
    }
    sigma_max: Tensor

    def __init__(self, method: Method, x_code: Code, y_code: Code) -> None:
        super().__init__(method, x_code, y_code)
        small = x_code.layout == "vector" and 2 * x_code.shape[0] < self.options.width
        design = Design(
            self.options.width, self.options.depth, STYLE_SIZE, gated=x_code.layout != "grid"
        )
        summary = 2 * x_code.shape[0] if small else 0
        # On a grid the posterior is often narrow beside the prior, and its residual is diffused.
        self.centre = Centre(x_code, y_code, design) if x_code.layout == "grid" else None
        given = self.centre.condition_shape if self.centre else y_code.shape
        network = network_for(x_code.shape, given, design, True, design.depth // 2 or 1, summary)
        self.denoiser = Denoiser(network, self.options.sigma_data)
        self.register_buffer("sigma_max", torch.ones(()))

    def learn(self, batches: Batches, rng: np.random.Generator) -> None:
        recipe = Recipe(weight_decay=self.options.weight_decay)
        if self.centre:
            self.centre.learn(self, batches, replace(recipe, span=(0, CENTRE_SHARE)), rng)
            recipe = replace(recipe, span=(CENTRE_SHARE, 1))
        # Sampling starts where noise drowns the widest direction of what is diffused.
        x, _ = self.target(*batches.draw(256, self.seeded(rng)))
        widest = torch.linalg.matrix_norm(x.flatten(1), 2) / len(x) ** 0.5
        self.sigma_max.copy_(6 * widest.clamp_min(2))
        train_supervised(self, self.denoiser, self.loss, batches, recipe, rng)
        if self.centre:
            self.calibrate(self.centre, batches.hold_out()[1], self.seeded(rng))

    @torch.no_grad()
    def calibrate(self, centre: Centre, held_out: Batches, generator: Generator) -> None:
        """Scale drawn residuals to the size of true ones on pairs that no network has seen.

        The regression errs less on its own training pairs, so draws would be too narrow.
        """
        # The default solver, since a sampling option must not change the fit.
        solver, size = self.defaults["grid"], self.options.batch
        true, drawn = [], []
        with self.autocast():
            for _ in range(min(math.ceil(2 * len(held_out.x) / size), CALIBRATION_BATCHES)):
                residual, given = self.target(*held_out.draw(size, generator))
                true.append(residual.norm())
                drawn.append(self.diffuse(given, size, generator, solver).norm())
        centre.new_scale.copy_(
            centre.seen_scale * torch.stack(true).norm() / torch.stack(drawn).norm()
        )

    def target(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """What is diffused, and what the denoiser is given."""
        return self.centre.residual(x, y) if self.centre else (x, y)

    def loss(self, x: Tensor, y: Tensor, generator: Generator) -> Tensor:
        x, y = self.target(x, y)
        sigma = self.options.sigma_typical * (SIGMA_SPREAD * normal((len(x),), generator)).exp()
        denoise = partial(self.denoiser, context=self.denoiser.network.embed(y))
        return matching_loss(denoise, x, sigma, self.denoiser.weight(sigma), generator)

    def draw(self, y: Tensor, count: int, generator: Generator) -> Tensor:
        if not self.centre:
            return self.diffuse(y, count, generator, vars(self.options))
        centre = self.counted(self.centre.network.predict, y, whole=False)
        residuals = self.diffuse(
            self.centre.condition(centre, y), count, generator, vars(self.options)
        )
        return centre + self.centre.new_scale * residuals

    def diffuse(
        self, y: Tensor, count: int, generator: Generator, solver: Mapping[str, Any]
    ) -> Tensor:
        context = self.counted(self.denoiser.network.embed, y, whole=False)

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            return self.counted(self.denoiser, x, sigma, context)

        # Noise around zero would pull every draw towards the prior's mean.
        mean = denoise(y.new_zeros(len(y), *self.x_code.shape), self.sigma_max[None])
        start = mean + self.sigma_max * normal((count, *self.x_code.shape), generator)
        sigmas = noise_levels(float(self.sigma_max), solver["sigma_min"], solver["steps"])
        return solve(denoise, start, sigmas)
