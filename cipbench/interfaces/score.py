"""The interface of a score."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from cipbench.interfaces.plugin import Plugin

if TYPE_CHECKING:
    import numpy as np

    from cipbench.interfaces.problem import Problem


class Score(Plugin, ABC):
    """A column of every leaderboard whose problem offers what it needs."""

    needs: ClassVar[frozenset[str]] = frozenset()

    @abstractmethod
    def __call__(self, draws: np.ndarray, x: np.ndarray, y: np.ndarray, problem: Problem) -> float:
        """For one case's draws (draws, *x). The column is the mean, leaving out NaN."""
