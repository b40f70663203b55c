"""The score model's denoiser, with nothing in place of y."""

import math

import torch
from torch import Generator, Tensor

from cipbench.diffusion import Denoiser, dpm_solver
from cipbench.diffusion.denoiser import SIGMA_SPREAD
from cipbench.diffusion.prior import STEPS
from cipbench.learning import Batches, Design, Model, Recipe, Setup, Trainer, autocast, normal
from cipbench.learning.batches import places
from cipbench_priors.learned import LearnedPrior

BANDS = 24  # of levels, in each of which the usual error is measured; fewer in a small batch
EVEN = 4  # one example in this many has a level from anywhere in the range


class PriorModel(Model):
    conditional = False
    pure = batched = True
    options: LearnedPrior.FitOptions
    sigma_max: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        dense = self.options.network == "dense"
        design = Design(self.options.width, self.options.depth, Denoiser.STYLE_SIZE, gated=dense)
        slopes = self.options.slopes and not dense
        network = setup.network(design, takes_z=1 + 2 * slopes, outputs_x=True)
        self.denoiser = Denoiser(network, self.options.sigma_data, slopes=slopes)
        self.register_buffer("sigma_max", torch.ones(()))
        self._context: Tensor | None = None

    def learn(self, batches: Batches, trainer: Trainer) -> None:
        """A sampler may stop at any level, so training covers the range, and a little more."""
        options = self.options
        self.sigma_max.copy_(Denoiser.largest_sigma(batches.z[:256]))
        low, high = math.log(options.sigma_min / 2), math.log(2 * float(self.sigma_max))

        def loss(z: Tensor, nothing: Tensor, generator: Generator) -> Tensor:
            even, usual = normal((len(z),), generator).tensor_split([len(z) // EVEN])
            usual = math.log(options.sigma_typical) + SIGMA_SPREAD * usual
            logs = torch.cat([low + (high - low) * torch.special.ndtr(even), usual])
            given = nothing if nothing.ndim == 4 else nothing[:1]
            errors = self.denoiser.errors(logs.exp(), z, given, generator, options.block_loss)
            if options.balance:
                errors = errors * _usual(errors.detach(), logs, low, high) ** -options.balance
            return errors.mean()

        trainer.minimise(self.denoiser, loss, batches, Recipe(weight_decay=options.weight_decay))
        self._context = None

    def forward(self, z: Tensor, sigma: Tensor) -> Tensor:
        with autocast(self.options, z.device.type):
            if self._context is None:
                self.requires_grad_(False)  # samplers want gradients in z alone
                placed = self.options.kind == "residual"
                nothing = places(self.setup.x.shape[1:], z.device) if placed else z.new_zeros(1)
                self._context = self.denoiser.network.embed(nothing[None])
            return self.counted(self.denoiser, z, sigma, self._context)

    def draw(self, y: Tensor, count: int, generator: Generator, sampling: object) -> Tensor:
        sigmas = self.denoiser.path.times(float(self.sigma_max), self.options.sigma_min, STEPS)
        return dpm_solver(self, sigmas[0] * self.noise(count, y, generator), sigmas)


def _usual(errors: Tensor, logs: Tensor, low: float, high: float) -> Tensor:
    """For each example, the batch's mean error at levels near its own. Its own error would not do:
    as a weight, that would turn the estimate from a mean into a median."""
    bands = min(len(logs) // 5, BANDS)
    spots = (logs[:, None] - low) * (bands / (high - low))
    shares = (-(spots - torch.arange(bands + 1, device=logs.device)).square()).softmax(1)
    with torch.autocast(logs.device.type, enabled=False):
        return shares @ (errors @ shares / (shares.sum(0) + 1e-12)) + 1e-12
