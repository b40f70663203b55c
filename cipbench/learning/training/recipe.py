"""What a model tells the trainer: its losses, and the optimiser's settings."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Generator, Tensor, nn

Loss = Callable[[int, Generator], Tensor]
"""The mean loss of that many fresh examples. They may be one share of a batch."""


@dataclass(frozen=True)
class Objective:
    """A loss, the network that it trains, and how many times in a step."""

    network: nn.Module
    loss: Loss
    repeats: int = 1
    parts: int = 1
    """Calls of `loss` that make up a batch, where a whole one would not fit in memory."""


@dataclass(frozen=True)
class Recipe:
    """The optimisers' settings: AdamW (Loshchilov and Hutter 2019), and Muon where it helps."""

    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: float = 0.0
    average: float = 0.995
    """The decay of the moving average that becomes the last objective's final weights."""
    anneal: bool = True
    """Warm the learning rate up, then take it linearly to zero."""
    clip: float | None = 1.0
    muon: bool = True
    batch_factor: int = 1
    rate_factor: float = 1.0
    """On the options, for a stage that wants other steps than the one that they were chosen for."""
