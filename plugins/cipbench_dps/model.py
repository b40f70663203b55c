"""Ancestral sampling with the prior's score plus the gradient of log p(y | D(x, sigma))."""

from itertools import pairwise

import numpy as np
import torch
from torch import Generator, Tensor

from cipbench.learning.batches import Batches, normal
from cipbench.learning.blocks import Design, per_channel
from cipbench.learning.codes import Code
from cipbench.learning.diffusion import STYLE_SIZE, Denoiser, drowning_level, noise_levels
from cipbench.learning.method import LearnedMethod
from cipbench.learning.model import Model
from cipbench.learning.networks import network_for
from cipbench.learning.training import Recipe, train_supervised

DENSE = {"examples": 3_000_000, "batch": 512, "learning_rate": 2e-3, "depth": 3}


class GuidedPrior(Model):
    conditional = False
    defaults = {
        "vector": DENSE | {"width": 96, "sigma_data": 1.0, "typical": 0.3, "sigma_min": 0.01},
        "subspace": DENSE | {"width": 256, "sigma_data": 0.05, "typical": 2.0, "sigma_min": 0.1},
        "grid": {"examples": 400_000, "batch": 64, "learning_rate": 3e-3, "width": 16, "depth": 1}
        | {"sigma_data": 0.5, "typical": 1.0, "sigma_min": 0.02},
    }
    sigma_max: Tensor

    def __init__(self, method: LearnedMethod, x_code: Code, y_code: Code) -> None:
        super().__init__(method, x_code, y_code)
        gated = x_code.layout != "grid"
        design = Design(self.options.width, self.options.depth, STYLE_SIZE, gated=gated)
        network = network_for(x_code.shape, y_code.shape, design, takes_x=True)
        self.denoiser = Denoiser(network, self.options.sigma_data)
        self.register_buffer("sigma_max", torch.ones(()))

    def learn(self, batches: Batches, rng: np.random.Generator) -> None:
        def loss(x: Tensor, nothing: Tensor, generator: Generator) -> Tensor:
            return self.denoiser.loss(x, nothing[:1], self.options.typical, generator)

        self.sigma_max.copy_(drowning_level(batches.x[:256]))
        train_supervised(self, self.denoiser, loss, batches, Recipe(), rng)

    def draw(self, y: Tensor, count: int, generator: Generator) -> Tensor:
        context = self.denoiser.network.embed(y.new_zeros(1, 1))
        sigmas = noise_levels(float(self.sigma_max), self.options.sigma_min, self.options.steps)
        x = sigmas[0] * normal((count, *self.x_code.shape), generator)
        for sigma, lower in pairwise(sigmas):
            denoised, gradient = self.guided(x, x.new_full((1,), sigma), context, y[0])
            variance = sigma**2 - lower**2
            # Early on D is a poor stand-in for x, and a sharp likelihood would throw x far off.
            # So no push is longer than the noise that this step removes.
            longest = (x[0].numel() / variance) ** 0.5 / gradient.flatten(1).norm(dim=1)
            push = variance * per_channel(longest.clamp_max(self.options.weight), x) * gradient
            x = torch.lerp(denoised, x, (lower / sigma) ** 2) + push
            x += lower / sigma * variance**0.5 * normal(x.shape, generator)
        return self.counted(self.denoiser, x, x.new_full((1,), sigmas[-1]), context)

    @torch.enable_grad()
    def guided(self, x: Tensor, sigma: Tensor, context: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """D(x), and the gradient in x of its log likelihood, through the network."""
        x, before = x.detach().requires_grad_(), self.meter.counts["flops"]
        denoised = self.counted(self.denoiser, x, sigma, context)
        self.meter.counts["flops"] += self.meter.counts["flops"] - before  # the way back
        with torch.autocast(self.device, enabled=False):
            fields = self.decode(denoised).view(-1, *self.problem.x.shape)
            fit = self.problem.log_likelihood(self.problem.x.clipped(fields), y)
            return denoised.detach(), torch.autograd.grad(fit.sum(), x)[0]
