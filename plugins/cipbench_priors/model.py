"""The score model's denoiser, with nothing in place of y."""

import torch
from torch import Generator, Tensor

from cipbench.diffusion import Denoiser, dpm_solver
from cipbench.learning import Batches, Design, Model, Setup, Trainer, autocast
from cipbench_priors import LearnedPrior

STEPS = 32


class PriorModel(Model):
    conditional = False
    pure = batched = True
    options: LearnedPrior.FitOptions
    sigma_max: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        gated = self.options.network == "dense"
        design = Design(self.options.width, self.options.depth, Denoiser.STYLE_SIZE, gated=gated)
        self.denoiser = Denoiser(setup.network(design, takes_z=True), self.options.sigma_data)
        self.register_buffer("sigma_max", torch.ones(()))

    def learn(self, batches: Batches, trainer: Trainer) -> None:
        def loss(z: Tensor, nothing: Tensor, generator: Generator) -> Tensor:
            typical, block = self.options.sigma_typical, self.options.block_loss
            return self.denoiser.loss(z, nothing[:1], typical, generator, block)

        self.sigma_max.copy_(Denoiser.largest_sigma(batches.z[:256]))
        trainer.minimise(self.denoiser, loss, batches)

    def forward(self, z: Tensor, sigma: Tensor) -> Tensor:
        with autocast(self.options, z.device.type):
            with torch.no_grad():
                context = self.denoiser.network.embed(z.new_zeros(1, 1))
            return self.counted(self.denoiser, z, sigma, context)

    def draw(self, y: Tensor, count: int, generator: Generator, sampling: object) -> Tensor:
        sigmas = self.denoiser.path.times(float(self.sigma_max), self.options.sigma_min, STEPS)
        return dpm_solver(self, sigmas[0] * self.noise(count, y, generator), sigmas)
