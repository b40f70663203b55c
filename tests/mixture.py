"""A linear problem whose prior is a mixture of two Gaussians, so that all has a closed form."""

import numpy as np
import torch
from scipy.special import softmax
from scipy.stats import multivariate_normal

import cipbench

SHARES, MEANS, SD = np.array([0.7, 0.3]), np.array([[-1.0, -1.0], [1.0, 1.0]]), 0.4
A, NOISE, Y = np.array([[1.0, 0.0]]), 0.6, np.array([0.2])


class Mixture(cipbench.Problem):
    """Two numbers, of which the first is measured."""

    name, x, y_shape, noise = (
        "mixture",
        cipbench.Quantity((2,)),
        (1,),
        cipbench.GaussianNoise(NOISE),
    )

    def simulate(self, cases):
        x = [rng.normal(MEANS[rng.choice(2, p=SHARES)], SD) for rng in cases.rngs]
        return self.measure(np.array(x), cases)

    def forward(self, x):
        return x @ x.new_tensor(A.T)

    def denoise(self, x, sigma):
        means, variance = x.new_tensor(MEANS), SD**2 + sigma[:, None] ** 2
        logs = x.new_tensor(SHARES).log() - (x[:, None] - means).square().sum(2) / (2 * variance)
        return torch.lerp(logs.softmax(1) @ means, x, SD**2 / variance)


def posterior(count, rng):
    """Draws given Y."""
    spread = SD**2 * A @ A.T + NOISE**2
    gain = SD**2 * A.T / spread
    shares = softmax(np.log(SHARES) + multivariate_normal(Y, spread).logpdf(MEANS @ A.T))
    means = (MEANS + (Y - MEANS @ A.T) @ gain.T)[rng.choice(2, count, p=shares)]
    return means + rng.multivariate_normal([0, 0], SD**2 * (np.eye(2) - gain @ A), count)
