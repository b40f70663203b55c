"""The conditional score model (Dasgupta et al. 2023): a denoiser D(z + sigma e, sigma, y), trained
by denoising score matching and sampled along the probability-flow equation."""

import torch
from torch import Generator, Tensor

from cipbench.diffusion import Denoiser, dpm_solver
from cipbench.learning import Batches, Design, Model, Recipe, Setup, Trainer, per_draw
from cipbench_csgm import Csgm


def new_denoiser(setup: Setup, options: Csgm.FitOptions) -> Denoiser:
    width, depth, size = options.width, options.depth, setup.x.shape[0]
    design = Design(width, depth, Denoiser.STYLE_SIZE, gated=options.network == "dense")
    # A short vector's posterior needs few numbers of y, and more would be overfitted.
    summary = 2 * size if options.kind == "vector" and 2 * size < width else 0
    network = setup.network(design, takes_z=True, y_depth=depth // 2 or 1, summary=summary)
    return Denoiser(network, options.sigma_data)


class ScoreModel(Model):
    pure = batched = True
    options: Csgm.FitOptions
    sigma_max: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.denoiser = new_denoiser(setup, self.options)
        self.register_buffer("sigma_max", torch.ones(()))

    def learn(self, batches: Batches, trainer: Trainer) -> None:
        generator = trainer.generator()
        some = [batches.draw(32, generator)[0] for _ in range(8)]
        self.sigma_max.copy_(Denoiser.largest_sigma(torch.cat(some)))
        trainer.minimise(self.denoiser, self.loss, batches, self.mean_recipe())

    def loss(self, z: Tensor, y: Tensor, generator: Generator) -> Tensor:
        typical, block = self.options.sigma_typical, self.options.block_loss
        return self.denoiser.loss(z, y, typical, generator, block)

    def sigmas(self, sampling: Csgm.SampleOptions) -> list[float]:
        return self.denoiser.path.times(float(self.sigma_max), sampling.sigma_min, sampling.steps)

    def mean_recipe(self) -> Recipe:
        return Recipe(weight_decay=self.options.weight_decay)

    def draw(
        self, y: Tensor, count: int, generator: Generator, sampling: Csgm.SampleOptions
    ) -> Tensor:
        return self.solve(self.sigma_max * self.noise(count, y, generator), y, sampling)

    def solve(self, noise: Tensor, y: Tensor, sampling: Csgm.SampleOptions) -> Tensor:
        """The draws (count, *z) that noise of the size `sigma_max` leads to."""
        context = self.counted(self.denoiser.network.embed, y, whole=False)
        each = per_draw(context, len(noise))

        def denoise(z: Tensor, sigma: Tensor, context: Tensor = each) -> Tensor:
            return self.counted(self.denoiser, z, sigma, context)

        # Noise around zero would pull every draw towards the prior's mean.
        mean = denoise(torch.zeros_like(noise[: len(context)]), self.sigma_max[None], context)
        return dpm_solver(denoise, per_draw(mean, len(noise)) + noise, self.sigmas(sampling))
