import numpy as np

from cipbench import Method


class Fbp(Method):
    """Filtered back-projection: one image, with no spread."""

    name = "fbp"
    needs = frozenset({"a filtered back-projection"})
    traits = frozenset({"anchor", "deterministic"})

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        import torch

        image = self.problem.features(torch.from_numpy(y[None]))[0, 0].numpy()
        return np.broadcast_to(image, (draws, *image.shape))
