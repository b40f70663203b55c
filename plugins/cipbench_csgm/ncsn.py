"""The score model as published: score = NCSNv2(x, y) / sigma, sampled by annealed Langevin."""

import math
import time

import numpy as np
import torch
from torch import Generator, Tensor

from cipbench import InputError
from cipbench.learning.batches import Batches
from cipbench.learning.blocks import per_channel
from cipbench.learning.codes import Code, as_channels
from cipbench.learning.diffusion import matching_loss
from cipbench.learning.method import LearnedMethod
from cipbench.learning.model import Model
from cipbench.learning.training import Objective, Recipe, train
from cipbench.progress import announce
from cipbench_csgm.langevin import anneal, largest_distance, level_count, step_size
from cipbench_csgm.ncsnv2 import NCSNv2

PART_VALUES = 2**24  # in the first layer; the whole network then keeps some 4 to 8 GB


class NcsnModel(Model):
    defaults = {"grid": {"examples": 80_000, "batch": 16, "learning_rate": 3e-3, "width": 16}}
    sigma_max: Tensor

    def __init__(self, method: LearnedMethod, x_code: Code, y_code: Code) -> None:
        super().__init__(method, x_code, y_code)
        channels = x_code.shape[0]
        inputs = channels + y_code.shape[0]
        self.network = NCSNv2(inputs, channels, self.options.width, self.options.size)
        self.register_buffer("sigma_max", torch.ones((), dtype=torch.float64))

    @classmethod
    def fit_x_code(cls, method: LearnedMethod, x: Tensor) -> Code:
        """Each channel to [0, 1]."""
        x = as_channels(x)
        low, high = x.amin((0, 2, 3))[:, None, None], x.amax((0, 2, 3))[:, None, None]
        return Code(low.expand(x.shape[1:]).contiguous(), high - low)

    def sigmas(self) -> list[float]:
        largest, smallest = float(self.sigma_max), self.options.sigma_min
        if largest <= smallest:
            raise InputError(f"sigma_min={smallest} must be below sigma_max={largest:.3g}.")
        count = self.options.levels or level_count(largest, smallest, math.prod(self.x_code.shape))
        return np.geomspace(largest, smallest, count).tolist()

    def scaled_score(self, x: Tensor, y: Tensor) -> Tensor:
        """sigma times the score. The network is not told sigma."""
        return self.network(torch.cat([2 * x - 1, y.expand(len(x), -1, -1, -1)], 1))

    def learn(self, batches: Batches, rng: np.random.Generator) -> None:
        options = self.options
        self.sigma_max.fill_(options.sigma_max or largest_distance(batches.x))
        sigmas = batches.x.new_tensor(self.sigmas())
        self.meter.notes |= {"sigma_max": float(self.sigma_max), "levels": len(sigmas)}
        self._announce_sampling(len(sigmas) * options.steps + 1)

        activations = options.batch * options.width * batches.x[0, 0].numel()
        parts = math.gcd(options.batch, 1 << (activations // PART_VALUES).bit_length())

        def loss(generator: Generator) -> Tensor:
            x, y = batches.draw(options.batch // parts, generator)
            sigma = sigmas[
                torch.randint(len(sigmas), (len(x),), generator=generator, device=x.device)
            ]

            def denoise(noisy: Tensor, sigma: Tensor) -> Tensor:
                return noisy + per_channel(sigma, x) * self.scaled_score(noisy, y)

            with self.autocast():
                # With this weight the loss is |sigma score + noise|^2 / 2: equation 5.
                return matching_loss(denoise, x, sigma, x[0].numel() / 2 / sigma**2, generator)

        recipe = Recipe((0.9, 0.999), average=0.999, anneal=options.anneal, clip=None, muon=False)
        train(self, [Objective(self.network, loss, parts=parts)], recipe, rng)

    def draw(self, y: Tensor, count: int, generator: Generator) -> Tensor:
        def score(x: Tensor, sigma: float) -> Tensor:
            return self.counted(self.scaled_score, x, y) / sigma

        sigmas, steps = self.sigmas(), self.options.steps
        epsilon = self.options.step_size or step_size(sigmas, steps)
        return anneal(score, (count, *self.x_code.shape), sigmas, steps, epsilon, generator)

    def _announce_sampling(self, evaluations: int) -> None:
        """Sampling can outlast training, and the user should know that before either starts."""
        x, y = (self.x_code.mean.new_zeros(16, *code.shape) for code in (self.x_code, self.y_code))
        with self.meter.warming_up(), torch.no_grad(), self.autocast():
            for _ in range(2):  # the first call also builds kernels
                started = time.perf_counter()
                self.scaled_score(x, y).cpu()
            each = (time.perf_counter() - started) / len(x)
        announce("Sampling", each * evaluations * self.context.planned_draws)
