"""The score model as published: score = NCSNv2(x, y) / sigma, sampled by annealed Langevin."""

import math
import time

import numpy as np
import torch
from torch import Generator, Tensor

from cipbench import InputError
from cipbench.diffusion import matching_loss
from cipbench.learning import Batches, Model, Objective, Recipe, Setup, Trainer, per_channel
from cipbench.support.progress import announce
from cipbench_csgm import CsgmNcsn
from cipbench_csgm.langevin import anneal, largest_distance, level_count, step_size
from cipbench_csgm.ncsnv2 import NCSNv2

PART_VALUES = 2**24  # in the first layer; the whole network then keeps some 4 to 8 GB


class NcsnModel(Model):
    pure = True
    options: CsgmNcsn.FitOptions
    sigma_max: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        channels = setup.x.shape[0]
        inputs = channels + setup.y_shape[0]
        self.network = NCSNv2(inputs, channels, self.options.width, self.options.size)
        self.register_buffer("sigma_max", torch.ones((), dtype=torch.float64))

    def sigmas(self) -> list[float]:
        largest, smallest = float(self.sigma_max), self.options.sigma_min
        if largest <= smallest:
            raise InputError(f"sigma_min={smallest} must be below sigma_max={largest:.3g}.")
        count = self.options.levels or level_count(largest, smallest, math.prod(self.setup.x.shape))
        return np.geomspace(largest, smallest, count).tolist()

    def scaled_score(self, x: Tensor, y: Tensor) -> Tensor:
        """sigma times the score. The network is not told sigma."""
        return self.network(torch.cat([2 * x - 1, y.expand(len(x), -1, -1, -1)], 1))

    def learn(self, batches: Batches, trainer: Trainer) -> None:
        options = self.options
        # What a mean network or a linear fit leaves is known only batch by batch.
        some = batches.z if type(batches) is Batches else batches.draw(64, trainer.generator())[0]
        self.sigma_max.fill_(options.sigma_max or largest_distance(some))
        sigmas = some.new_tensor(self.sigmas())
        trainer.context.meter.notes |= {"sigma_max": float(self.sigma_max), "levels": len(sigmas)}
        self._announce_sampling(trainer, len(sigmas) * CsgmNcsn.SampleOptions().steps + 1)

        activations = options.batch * options.width * some[0, 0].numel()
        parts = math.gcd(options.batch, 1 << (activations // PART_VALUES).bit_length())

        def loss(count: int, generator: Generator) -> Tensor:
            x, y = batches.draw(count, generator)
            sigma = sigmas[
                torch.randint(len(sigmas), (len(x),), generator=generator, device=x.device)
            ]

            def denoise(noisy: Tensor, sigma: Tensor) -> Tensor:
                return noisy + per_channel(sigma, x) * self.scaled_score(noisy, y)

            with trainer.autocast():
                # With this weight the loss is |sigma score + noise|^2 / 2: equation 5.
                weight = x[0].numel() / 2 / sigma**2
                return matching_loss(denoise, x, sigma, weight, generator, options.block_loss)

        recipe = Recipe((0.9, 0.999), average=0.999, anneal=options.anneal, clip=None, muon=False)
        trainer.alternate([Objective(self.network, loss, parts=parts)], recipe)

    def draw(
        self, y: Tensor, count: int, generator: Generator, sampling: CsgmNcsn.SampleOptions
    ) -> Tensor:
        def score(x: Tensor, sigma: float) -> Tensor:
            return self.counted(self.scaled_score, x, y) / sigma

        sigmas, steps = self.sigmas(), sampling.steps
        epsilon = sampling.step_size or step_size(sigmas, steps)
        return anneal(
            score, (count, self.setup.x.shape[0], *y.shape[2:]), sigmas, steps, epsilon, generator
        )

    def _announce_sampling(self, trainer: Trainer, evaluations: int) -> None:
        """Sampling can outlast training, and the user should know that before either starts."""
        x, y = (
            self.setup.x.mean.new_zeros(16, *s) for s in (self.setup.x.shape, self.setup.y_shape)
        )
        with trainer.context.meter.warming_up(), torch.no_grad(), trainer.autocast():
            for _ in range(2):  # the first call also builds kernels
                started = time.perf_counter()
                self.scaled_score(x, y).cpu()
            each = (time.perf_counter() - started) / len(x)
        announce("Sampling", each * evaluations * trainer.context.planned_draws)
