"""The interface of a method."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from cipbench.interfaces.options import Options
from cipbench.interfaces.plugin import Plugin

if TYPE_CHECKING:
    from pathlib import Path

    from cipbench.interfaces.meter import Meter
    from cipbench.interfaces.view import ProblemView, TrainingData
    from cipbench.store.checkpoint import Checkpoint


class NoDraws(Exception):
    """Raised by an oracle's `sample` for a case that has no reference. The case is skipped."""


@dataclass(frozen=True)
class Context:
    """What the runner hands to a method."""

    problem: ProblemView
    meter: Meter
    device: str = "cpu"
    base: Method | None = None
    checkpoint: Checkpoint | None = None
    planned_draws: int = 0
    """How many draws the command will ask for in all, so that a slow method can warn early."""


class Method(Plugin, ABC):
    """Fits on training pairs, then draws from the posterior of any measurement.

    The runner always samples from a new object that has loaded the saved fit, so a stored fit
    behaves exactly like a fresh one. A method that is slow to sample may put `problem.cases` and
    `problem.draws` in a preset; its row then has a table of its own.
    """

    FitOptions: ClassVar[type[Options]] = Options
    SampleOptions: ClassVar[type[Options]] = Options
    needs: ClassVar[frozenset[str]] = frozenset()
    """Keys of CAPABILITIES that the problem must offer."""
    traits: ClassVar[frozenset[str]] = frozenset()
    """Any of `deterministic`, `unconditional` and `anchor` (joins every run that it can)."""
    builds_on: ClassVar[str | None] = None
    """A method that the runner fits first, at this one's cost. `fit` finds it in `base`."""
    extra: ClassVar[str | None] = None
    """The optional part of cipbench that installs what this method `depends_on`."""

    def __init__(
        self,
        context: Context | None = None,
        fit_options: Options | None = None,
        sample_options: Options | None = None,
    ) -> None:
        if context is None:  # an object to pass to `run`, which sets up copies of it
            return
        self.context = context
        self.problem, self.meter, self.device = context.problem, context.meter, context.device
        self.base: Method | None = context.base
        self.fit_options: Any = fit_options or self.FitOptions()
        self.sample_options: Any = sample_options or self.SampleOptions()

    def fit(self, data: TrainingData, rng: np.random.Generator) -> None:
        """Learn from the pairs, with `rng` as the only randomness. Omit it if there is no fit."""

    @abstractmethod
    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Draws (draws, *x) in physical units for one measurement (*y)."""

    def save(self, folder: Path) -> None:
        """Write the fit. By default, every attribute that is a NumPy array or number."""
        from cipbench.store.files import write_weights

        kept = (np.ndarray, np.generic, int, float)
        arrays = {name: np.asarray(v) for name, v in vars(self).items() if isinstance(v, kept)}
        write_weights(folder, arrays)

    def load(self, folder: Path) -> None:
        from cipbench.store.files import read_weights

        for name, array in read_weights(folder).items():
            setattr(self, name, array[()])
