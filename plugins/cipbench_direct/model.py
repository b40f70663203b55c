"""Regression gives E[x | y], and regression on the squared residual gives Var[x | y]."""

import torch
from torch import Generator, Tensor

from cipbench.learning import Batches, Model, Setup, Trainer, mean_square, normal, per_draw


class DirectModel(Model):
    pure = batched = True
    clips = False  # it would bias the two moments, which are all that this method estimates
    unprojected = True  # the variance is of pixels, even where the mean is learned in a subspace

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.mean = setup.network(outputs_x=True)
        dense = self.options.network == "dense"
        self.log_variance = setup.network(shape=(setup.x.mean.numel(),) if dense else None)

    def learn(self, batches: Batches, trainer: Trainer) -> None:
        def mean_loss(z: Tensor, y: Tensor, _: Generator) -> Tensor:
            return mean_square(self.mean.predict(y) - z, self.options.block_loss).mean()

        def variance_loss(z: Tensor, y: Tensor, _: Generator) -> Tensor:
            with torch.no_grad():
                squares = self.setup.x.unproject(z - self.mean.predict(y)).square()
            # The Poisson deviance. Like the squared error it is least at the mean of `squares`,
            # but it is convex in the log variance and does not neglect small ones.
            log_variance = self.log_variance.predict(y)
            ratio = (squares + 1e-12).log() - log_variance
            return (log_variance.exp() + squares * (ratio - 1)).mean()

        first, second = trainer.split(0.5)
        first.minimise(self.mean, mean_loss, batches)
        second.minimise(self.log_variance, variance_loss, batches)

    def draw(self, y: Tensor, count: int, generator: Generator, sampling: object) -> Tensor:
        mean = self.setup.x.unproject(self.counted(self.mean.predict, y))
        std = (self.counted(self.log_variance.predict, y) / 2).exp()
        noise = normal((count, *std.shape[1:]), generator)
        return per_draw(mean, count) + per_draw(std, count) * noise
