"""The interface of a problem."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field

from cipbench.interfaces.latents import Latents
from cipbench.interfaces.options import Options
from cipbench.interfaces.plugin import Plugin, Presets
from cipbench.support.seeds import stream

if TYPE_CHECKING:
    import torch

    from cipbench.interfaces.noise import Noise
    from cipbench.interfaces.score import Score

CAPABILITIES = {
    "forward": "a differentiable forward map",
    "log_likelihood": "a likelihood",
    "noise": "a noise model",
    "features": "features on the grid of x",
    "grid": "a field x with y, or features of y, on the same grid",
    "latents": "a log density over latent parameters",
    "latent_gradient": "a differentiable density over latent parameters",
    "latent_misfit": "latent parameters whose likelihood is a sum of squares",
    "denoiser": "the true denoiser of its prior",
    "reference": "a reference posterior",
}


@dataclass(frozen=True)
class Quantity:
    """The unknown x: a vector (size,) or a field (rows, columns) or (channels, rows, columns)."""

    shape: tuple[int, ...]
    units: str = ""
    bounds: tuple[Any, Any] = (-math.inf, math.inf)
    """Low and high: numbers, or for a vector, tuples with a number for each parameter."""
    offset: float = 0.0
    """Added to x in the denominator of relative errors."""
    colormap: str = "viridis"
    window: tuple[float, float] | None = None
    """The values that pictures span. By default, the truth's."""
    mask: np.ndarray | None = field(default=None, compare=False)
    """True where x is defined. Elsewhere it is zero, and so are all draws."""

    def clipped(self, x: Any) -> Any:
        """An array or a tensor, within the bounds."""
        if isinstance(x, np.ndarray):
            return x.clip(*(np.asarray(bound, np.result_type(x, 1.0)) for bound in self.bounds))
        return x.clamp(*(x.new_tensor(b) if np.ndim(b) else b for b in self.bounds))

    def masked(self, draws: np.ndarray) -> np.ndarray:
        return draws if self.mask is None else np.where(self.mask, draws, 0)


@dataclass(frozen=True)
class Pairs:
    """Arrays with the case on the first axis, in physical units."""

    x: np.ndarray
    y: np.ndarray
    y_clean: np.ndarray | None = None
    latents: np.ndarray | None = None
    annotations: np.ndarray | None = None
    """What else is true of each case, such as a lesion's place. Only `scores` sees it."""


@dataclass(frozen=True)
class Cases:
    """The cases to simulate. Each has its own generator, so batching cannot change it."""

    split: str
    indices: Sequence[int]

    @cached_property
    def rngs(self) -> list[np.random.Generator]:
        return [stream("cases", self.split, index) for index in self.indices]


class Posterior(ABC):
    """The reference posterior for one measurement."""

    @abstractmethod
    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws (draws, *x)."""

    def yardstick(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Draws to score others against. A stored posterior keeps these apart from `sample`'s."""
        return self.sample(draws, rng)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Mean and standard deviation. Override this where they have a closed form."""
        draws = self.yardstick(20_000, stream("moments"))
        return draws.mean(0), draws.std(0, ddof=1)


class ProblemOptions(Options):
    """The size of the benchmark. Subclass this to add a problem's own options."""

    pairs: int = Field(10_000, ge=4, le=10**7, description="training pairs")
    cases: int = Field(64, ge=1, le=10**4, description="cases scored")
    draws: int = Field(512, ge=2, le=10**5, description="draws scored for each case")
    reference_draws: int = Field(512, ge=2, le=10**5, description="that rows are compared with")
    certify: int = Field(
        64, ge=0, description="with up to so many cases, references are made by MCMC"
    )
    noise_scale: float = Field(1.0, ge=1e-3, le=1e3, description="a factor on the noise's sd")
    test_noise_scale: float = Field(
        1.0, ge=1e-3, le=1e3, description="a further one, in the scored cases"
    )


class Problem(Plugin, ABC):
    """Gives pairs (x, y) and describes x. Everything else is optional."""

    version: ClassVar[int] = 1
    """Raise this when the prior, physics or noise change: old rows then rank apart."""
    Options: ClassVar[type[ProblemOptions]] = ProblemOptions
    presets: ClassVar[Presets] = {
        "smoke": {"pairs": 1000, "cases": 16, "draws": 64, "reference_draws": 64},
        "gpu": {"cases": 256, "certify": 256},
    }
    method_presets: ClassVar[Mapping[str, Presets]] = {}
    """Settings published or tuned for this problem, by method name and then by preset.
    A method with options runs at `paper` only where this has an entry for it."""
    own_scores: ClassVar[Sequence[type[Score]]] = ()
    """Columns of this problem's tables alone."""
    proving_ground: ClassVar[int]
    """`check` tries a method on the first problem in this order that offers what it needs."""

    x: Quantity
    y_shape: tuple[int, ...]
    y_name: str = "y"
    """The array or columns that `sample` looks for in a file of measurements."""
    noise: Noise | None = None
    latents: Latents | None = None
    private: bool = False
    """Set this where the training pairs must stay in the store, as patients' do. Model folders and
    reports then hold no picture of them."""
    thread_safe: ClassVar[bool] = False
    """Set this if several threads may be in `features` and the noise's `resample` at once."""

    def __init__(self, options: ProblemOptions | None = None) -> None:
        self.options: Any = options or self.Options()

    @abstractmethod
    def simulate(self, cases: Cases) -> Pairs:
        """One pair for each of `cases.rngs`, using no other randomness."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Clean measurements, (batch, *x) -> (batch, *y), differentiable."""
        raise NotImplementedError

    def log_likelihood(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        """(batch, *x), (*y) -> (batch,), up to a term that does not depend on x."""
        if self.noise is None:
            raise NotImplementedError
        return self.noise.log_likelihood(self.forward(x), y)

    def features(self, y: torch.Tensor) -> torch.Tensor:
        """y on the grid of x: (batch, *y) -> (batch, channels, rows, columns)."""
        raise NotImplementedError

    def denoise(self, x: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        """The prior's E[x | x + sigma e], differentiable in x: (batch, *x) and (batch,) or (1,) ->
        (batch, *x)."""
        raise NotImplementedError

    def reference(self, y: np.ndarray) -> Posterior | None:
        """The posterior for one measurement, or None where this one has no reference. Give it
        a further parameter `noise_scale=1.0` if it can follow a factor on the noise's sd."""
        return None

    def scores(
        self, draws: np.ndarray, x: np.ndarray, y: np.ndarray, *annotations: np.ndarray
    ) -> dict[str, float]:
        """In place of `own_scores`, where means will do: values for one case, given its annotations
        too if the pairs have them. NaN is left out."""
        return {}

    def recorded_options(self) -> dict[str, Any]:
        """The options as keys and records hold them. Override this to keep a path private."""
        return self.options.model_dump(mode="json")

    def options_without_data(self) -> dict[str, Any]:
        """Options that give the same physics where the user's files are absent."""
        return self.recorded_options()

    def measure(self, x: np.ndarray, cases: Cases, latents: np.ndarray | None = None) -> Pairs:
        """Complete fields to pairs with `forward` and `noise`."""
        import torch

        assert self.noise is not None, "measure() needs a noise model"
        clean = self.forward(torch.as_tensor(x, dtype=torch.float64)).numpy()
        y = [self.noise.sample(one, rng) for one, rng in zip(clean, cases.rngs, strict=True)]
        return Pairs(x, np.stack(y), clean, latents)

    def certifies(self) -> bool:
        """Whether a run makes the references that `reference` lacks, by MCMC over the latents."""
        return self.latents is not None and self.options.cases <= self.options.certify

    def offers(self) -> frozenset[str]:
        """Which of CAPABILITIES this problem has, and any of its own that its methods need."""
        offered = {name for name in ("noise", "latents") if getattr(self, name) is not None}
        for name in ("forward", "log_likelihood", "features", "reference"):
            if getattr(type(self), name) is not getattr(Problem, name):
                offered.add(name)
        if {"forward", "noise"} <= offered:
            offered.add("log_likelihood")
        if type(self).denoise is not Problem.denoise:
            offered.add("denoiser")
        if self.latents and self.latents.has_gradient:
            offered.add("latent_gradient")
        if self.latents and (
            self.latents.has_residuals or {"latent_gradient", "forward", "noise"} <= offered
        ):
            offered.add("latent_misfit")
        if self.certifies():
            offered.add("reference")
        grid = self.x.shape[-2:]
        if len(grid) == 2 and ("features" in offered or self.y_shape[-2:] == grid):
            offered.add("grid")
        return frozenset(offered)
