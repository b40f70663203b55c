"""The interface of a method."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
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


@dataclass
class Fitting:
    """What the runner saw `fit` do, for the default `save`."""

    kept: set[str] | None = None
    """The attributes that it changed or read; None for all."""
    made: Mapping[int, object] = field(default_factory=dict)
    """The objects that were there before it, by their `id`."""
    on_device: bool = False
    """Whether its tensors on the CPU are there because `device` said so."""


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
    fitting: Fitting = field(default_factory=Fitting)


def observe(method: Method, on_read: Callable[[str], None] | None) -> None:
    """From now on, call `on_read` with the name of each attribute that is read."""
    vars(method)["_on_read"] = on_read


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

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if getattr(cls, "call_super_init", True) is False:  # torch's, where Module comes first
            cls.call_super_init = True  # type: ignore[attr-defined]

    def __init__(
        self,
        context: Context | None = None,
        fit_options: Options | None = None,
        sample_options: Options | None = None,
    ) -> None:
        if "_modules" not in vars(self):
            super().__init__()  # a method may itself be a torch module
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
        """Write the fit. By default, the attributes that `fit` changed or read: arrays, tensors,
        torch modules, plain values, and containers and objects of your own made of those."""
        from cipbench.store.state import save_state

        save_state(self, folder)

    def load(self, folder: Path) -> None:
        from cipbench.store.state import load_state

        load_state(self, folder)

    if not TYPE_CHECKING:  # which would take any attribute to exist

        def __getattribute__(self, name: str) -> Any:
            on_read = object.__getattribute__(self, "__dict__").get("_on_read")
            if on_read and not name.startswith("__"):
                on_read(name)
            return object.__getattribute__(self, name)
