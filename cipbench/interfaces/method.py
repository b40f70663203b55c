"""The interface of a method."""

from __future__ import annotations

import sys
from abc import ABC
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from cipbench.interfaces.options import Options
from cipbench.interfaces.plugin import Plugin, Presets

if TYPE_CHECKING:
    from pathlib import Path

    from torch import Tensor

    from cipbench.interfaces.checkpoint import Checkpoint
    from cipbench.interfaces.meter import Meter
    from cipbench.interfaces.view import ProblemView, TrainingData


class NoDraws(Exception):
    """Raised by an oracle's `sample` for a case that has no reference. The case is skipped."""


class Saver(Protocol):
    """The runner's way to save and load a fit, for a method that has none of its own."""

    def save(self, method: Method, folder: Path) -> None: ...

    def load(self, method: Method, folder: Path) -> None: ...


@dataclass(frozen=True)
class Context:
    """What the runner hands to a method."""

    problem: ProblemView
    meter: Meter
    saver: Saver
    device: str = "cpu"
    base: Method | None = None
    checkpoint: Checkpoint | None = None
    planned_draws: int = 0
    """How many draws the command will ask for in all, so that a slow method can warn early."""
    ranks: int = 1
    """The processes of `torch.distributed` that are all running this fit."""


def observe(method: Method, on_read: Callable[[str], None] | None) -> None:
    """From now on, call `on_read` with the name of each attribute that is read."""
    vars(method)["_on_read"] = on_read


class Method(Plugin, ABC):
    """Fits on training pairs, then draws from the posterior of any measurement.

    The runner always samples from a new object that has loaded the saved fit, so a stored fit
    behaves exactly like a fresh one. A method that is slow to sample may put `problem.draws` in a
    preset, down to 16. If it also cuts `problem.cases`, its row has a table of its own.
    """

    FitOptions: ClassVar[type[Options]] = Options
    SampleOptions: ClassVar[type[Options]] = Options
    needs: ClassVar[frozenset[str]] = frozenset()
    """Keys of CAPABILITIES that the problem must offer."""
    traits: ClassVar[frozenset[str]] = frozenset()
    """Any of `deterministic`, `unconditional` and `anchor` (joins every run that it can)."""
    builds_on: ClassVar[str | None] = None
    """A method that the runner fits first, at this one's cost. `fit` and `sample` find it
    in `base`, and an option that this method lacks goes to it."""
    base_type: ClassVar[type] = object
    """What that must be."""
    problem_presets: ClassVar[Mapping[str, Presets]] = {}
    """Settings tuned for particular problems, by their name and then by preset."""
    extra: ClassVar[str | None] = None
    """The optional part of cipbench that installs what this method `depends_on`."""
    data_parallel: ClassVar[bool] = False
    """Whether, under `torchrun`, every process runs its `fit`. Only the first one's is saved."""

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

    @classmethod
    def base_name(cls, fit_options: Options) -> str | None:
        """Override this to let an option choose the method that it builds on."""
        return cls.builds_on

    def fit(self, data: TrainingData, rng: np.random.Generator) -> None:
        """Learn from the pairs, with `rng` as the only randomness. Omit it if there is no fit."""

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Draws (draws, *x) in physical units for one measurement (*y). Write this, or else
        `sample_batch`."""
        import torch

        drawn = self.sample_batch(torch.as_tensor(y[None], device=self.device), draws, [rng])
        return torch.as_tensor(drawn[0]).numpy(force=True)

    def sample_batch(self, y: Tensor, draws: int, rngs: Sequence[np.random.Generator]) -> Tensor:
        """Draws (case, draws, *x) for measurements (case, *y), both on the device. A case's draws
        must depend only on its own y and generator. A note may be a list with an item for each."""
        import torch

        cases = zip(y.numpy(force=True), rngs, strict=True)
        drawn = [np.asarray(self.sample(one, draws, rng)) for one, rng in cases]
        return torch.as_tensor(np.stack(drawn), device=self.device)

    def most_cases(self) -> int:
        """That `sample_batch` should be given at once. A killed run repeats a whole batch."""
        return sys.maxsize

    def save(self, folder: Path) -> None:
        """Write the fit. By default, the attributes that `fit` changed or read: arrays, tensors,
        torch modules, plain values, and containers and objects of your own made of those."""
        self.context.saver.save(self, folder)

    def load(self, folder: Path) -> None:
        self.context.saver.load(self, folder)

    if not TYPE_CHECKING:  # which would take any attribute to exist

        def __getattribute__(self, name: str) -> Any:
            on_read = object.__getattribute__(self, "__dict__").get("_on_read")
            if on_read and not name.startswith("__"):
                on_read(name)
            return object.__getattribute__(self, name)
