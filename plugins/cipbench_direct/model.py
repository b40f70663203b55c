"""Regression gives E[x | y], and regression on the squared residual gives Var[x | y]."""

import math

import numpy as np
import torch
from torch import Generator, Tensor

from cipbench.learning.batches import Batches, normal
from cipbench.learning.blocks import Design
from cipbench.learning.codes import Code
from cipbench.learning.method import LearnedMethod
from cipbench.learning.model import Model
from cipbench.learning.networks import kind_for, network_for
from cipbench.learning.training import Recipe, train_supervised


class DirectModel(Model):
    clips = False  # it would bias the two moments, which are all that this method estimates
    defaults = {
        "vector": {
            "examples": 2_000_000,
            "batch": 256,
            "learning_rate": 2e-3,
            "width": 128,
            "depth": 3,
        },
        "subspace": {
            "examples": 4_000_000,
            "batch": 512,
            "learning_rate": 2e-3,
            "width": 256,
            "depth": 3,
        },
        "grid": {"examples": 700_000, "batch": 64, "learning_rate": 3e-3, "width": 16, "depth": 1},
    }
    defaults["local"] = defaults["grid"] | {"examples": 1_000_000, "crop": 48}

    def __init__(self, method: LearnedMethod, x_code: Code, y_code: Code) -> None:
        super().__init__(method, x_code, y_code)
        design = Design(self.options.width, self.options.depth)
        # The variance is of pixels, even where the mean is learned in a subspace.
        self.pixels = (
            (math.prod(x_code.mean.shape),) if x_code.layout == "subspace" else x_code.shape
        )
        kind = kind_for(x_code.layout)
        self.mean = network_for(
            x_code.shape, y_code.shape, design, takes_x=False, kind=kind, pattern=x_code.pattern
        )
        self.log_variance = network_for(self.pixels, y_code.shape, design, takes_x=False, kind=kind)

    def learn(self, batches: Batches, rng: np.random.Generator) -> None:
        def mean_loss(x: Tensor, y: Tensor, _: Generator) -> Tensor:
            return (self.mean.predict(y) - x).square().mean()

        def variance_loss(x: Tensor, y: Tensor, _: Generator) -> Tensor:
            with torch.no_grad():
                squares = self.x_code.unproject(x - self.mean.predict(y)).square()
            # The Poisson deviance. Like the squared error it is least at the mean of `squares`,
            # but it is convex in the log variance and does not neglect small ones.
            log_variance = self.log_variance.predict(y)
            ratio = (squares + 1e-12).log() - log_variance
            return (log_variance.exp() + squares * (ratio - 1)).mean()

        train_supervised(self, self.mean, mean_loss, batches, Recipe(span=(0, 0.5)), rng)
        train_supervised(
            self, self.log_variance, variance_loss, batches, Recipe(span=(0.5, 1)), rng
        )

    def draw(self, y: Tensor, count: int, generator: Generator) -> Tensor:
        mean = self.x_code.unproject(self.counted(self.mean.predict, y))
        std = (self.counted(self.log_variance.predict, y) / 2).exp()
        return mean + std * normal((count, *self.pixels), generator)

    def decode(self, drawn: Tensor) -> Tensor:
        return self.x_code.unscale(drawn)
