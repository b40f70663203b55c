"""Whether a log density describes the simulator that made some pairs."""

from collections.abc import Callable

import numpy as np

from cipbench.checks.report import require

PILOT = 16  # cases that only set the length of the steps
UNLIKELY = 4.5  # standard deviations
Density = Callable[[np.ndarray, np.ndarray], np.ndarray]


def require_agreement(
    name: str, density: Density, truths: np.ndarray, ys: np.ndarray, steps: np.ndarray
) -> None:
    """Set each truth against a rival a step away. If the density is the simulator's, the one
    that it favours by g nats is the truth with probability 1 / (1 + exp(-g))."""

    def gaps(cases: range, lengths: np.ndarray) -> np.ndarray:
        """(length, case)."""
        reach = np.append(0, lengths)
        values = np.array(
            [density(truths[i] + np.multiply.outer(reach, steps[i]), ys[i]) for i in cases]
        )
        with np.errstate(invalid="ignore"):
            return values[:, 0] - values[:, 1:].T

    lengths = 0.5 ** np.arange(24)
    mistakable = np.median(np.abs(gaps(range(PILOT), lengths)), axis=1) < 2.5
    # Long steps show a density that is too sharp, and short ones one that is too flat.
    found = gaps(range(PILOT, len(truths)), lengths[mistakable.argmax()] * np.array([1, 0.5]))
    require(
        (found > -np.inf).all(),
        f"`{name}` is NaN, or rules out a simulated pair. It must describe what `simulate` does.",
    )
    deviation = max(map(_surprise, found), key=abs)
    fault = "flat" if deviation > 0 else "sharp, or off centre"
    require(
        abs(deviation) < UNLIKELY,
        f"`{name}` is at odds with the simulator: it is too {fault} (by {abs(deviation):.0f} sd). "
        "Compare its noise level, its factor of 1/2 and its forward map with those in `simulate`.",
    )


def _surprise(gaps: np.ndarray) -> float:
    """How much more often the truth was favoured than the gaps promised, in sd."""
    gaps = gaps[gaps < np.inf]
    size = np.abs(gaps).clip(0, 8)
    chance = 1 / (1 + np.exp(-size))
    excess = (size * ((gaps > 0) - chance)).sum()
    return float(excess / np.sqrt((size**2 * chance * (1 - chance)).sum() + 1))
