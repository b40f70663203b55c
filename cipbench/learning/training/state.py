"""Everything that changes during training, and so goes into a checkpoint."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

if TYPE_CHECKING:
    from cipbench.learning.training.optimiser import Optimiser
    from cipbench.support.files import Arrays

OVERFITTED = 1.005  # a held-out loss this far above its lowest is more than noise


class TrainingState:
    """The last optimiser's weights are averaged, and end as that average.

    Attributes:
        rate: The learning rate.
        recency: The weight of the newest weights in the average. Both are tensors, so that a
            captured step can follow them.
        losses: The sum of all losses so far: one NaN stays in it.
    """

    def __init__(self, optimisers: Sequence[Optimiser]) -> None:
        self.optimisers, self._weights = optimisers, optimisers[-1].weights
        self._average, self._kept = (self._weights.master.clone() for _ in range(2))
        self._lowest = math.inf
        self.step = self.flops_per_step = 0
        self.rate, self.recency, self.losses = (
            self._average.new_zeros((), dtype=dtype)
            for dtype in (torch.float32, self._average.dtype, torch.float32)
        )
        self._tensors = [t for one in optimisers for t in one.state] + [self._average, self._kept]

    def prepare(self, rate: float, decay: float) -> None:
        self.rate.fill_(rate)
        # Early on the average is short, or a brief run would keep its random initial weights.
        self.recency.fill_(max(1 - decay, 8 / (self.step + 8)))

    def average(self, span: slice) -> None:
        self._average[span].lerp_(self._weights.master[span], self.recency)

    def advance(self) -> None:
        self.step += 1

    def judge(self, held_out_loss: Callable[[], float]) -> None:
        """Keep the averaged weights as they are now, unless they have begun to overfit."""
        current = self._weights.master.clone()
        self._weights.assign(self._average)
        loss = held_out_loss()
        self._weights.assign(current)
        self._lowest = min(self._lowest, loss)
        if loss <= self._lowest * OVERFITTED:
            self._kept.copy_(self._average)

    def finish(self) -> None:
        self._weights.assign(self._kept if self._lowest < math.inf else self._average)

    def arrays(self) -> Arrays:
        return {f"{i}": tensor.cpu().numpy() for i, tensor in enumerate(self._tensors)} | {
            "counters": np.array([self.step, self.flops_per_step]),
            "lowest": np.array(self._lowest),
        }

    def restore(self, arrays: Arrays) -> None:
        self.step, self.flops_per_step = arrays["counters"].tolist()
        self._lowest = float(arrays["lowest"])
        for index, tensor in enumerate(self._tensors):
            tensor.copy_(torch.from_numpy(arrays[f"{index}"]))
        for optimiser in self.optimisers:
            optimiser.weights.refresh()
