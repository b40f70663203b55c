"""Paths from data to noise: z_t = alpha(t) z + sigma(t) e, with e standard normal.

All that a denoiser needs of a path is the ratio sigma / alpha, so one that was trained on one path
serves any other (Kingma and Gao 2023). A path also spaces a solver's steps in its own way.
"""

from abc import ABC, abstractmethod
from typing import TypeVar

import numpy as np
from torch import Tensor

Time = TypeVar("Time", float, Tensor)


class Path(ABC):
    @abstractmethod
    def alpha(self, t: Time) -> Time | float:
        """The weight of the data."""

    @abstractmethod
    def ratio(self, t: Time) -> Time:
        """sigma / alpha, which rises with t."""

    @abstractmethod
    def times(self, largest: float, smallest: float, count: int) -> list[float]:
        """`count` falling times, from the `largest` ratio to the `smallest`."""


class VarianceExploding(Path):
    """z_t = z + t e, with steps that are even in t^(1/7) (Karras et al. 2022).

    >>> [round(t, 2) for t in VarianceExploding().times(80, 0.1, 3)]
    [80.0, 6.1, 0.1]
    """

    def alpha(self, t: Time) -> float:
        return 1.0

    def ratio(self, t: Time) -> Time:
        return t

    def times(self, largest: float, smallest: float, count: int) -> list[float]:
        return (np.linspace(largest ** (1 / 7), smallest ** (1 / 7), count) ** 7).tolist()


class LinearPath(Path):
    """z_t = (1 - t) z + t e, with even steps: flow matching's (Lipman et al. 2023).

    >>> LinearPath().times(3, 1 / 3, 3)
    [0.75, 0.5, 0.25]
    """

    def alpha(self, t: Time) -> Time:
        return 1 - t

    def ratio(self, t: Time) -> Time:
        return t / (1 - t)

    def times(self, largest: float, smallest: float, count: int) -> list[float]:
        return np.linspace(largest / (1 + largest), smallest / (1 + smallest), count).tolist()
