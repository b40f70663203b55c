"""How far a row's value moved, and how sure that is."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

FEWEST_FREEDOM = 3  # with fewer spare seeds, their spread says too little
CONFIDENCE = 0.95  # that a change which passes is below the smallest effect


@dataclass(frozen=True)
class Change:
    size: float
    """A share of the old value; positive is worse."""
    sd: float
    freedom: float

    def visible(self, level: float) -> float:
        """The smallest change that a one-sided test at this level would have reported."""
        return -float(stdtrit(self.freedom, level)) * self.sd if self.sd else 0.0

    def verdict(self, effect: float, level: float) -> str:
        if abs(self.size) > max(effect, self.visible(level)):
            return "regression" if self.size > 0 else "improved"
        return "passed" if self.size + self.visible(1 - CONFIDENCE) < effect else "inconclusive"


def paired_change(old: np.ndarray, new: np.ndarray, assumed: float) -> Change:
    """From (seed, case) values. The variance is that of the cases' differences, plus that of
    whatever a seed does to all cases alike. `assumed` is the least sd of that, for few seeds."""
    differences, cases = new.mean(0) - old.mean(0), old.shape[1]
    if np.array_equal(np.unique(old, axis=0), np.unique(new, axis=0)):
        return Change(0.0, 0.0, math.inf)
    parts = []  # variances, with their degrees of freedom
    if cases > 1:
        parts.append((differences.var(ddof=1) / cases, cases - 1.0))
    spare, weight = len(old) + len(new) - 2, 1 / len(old) + 1 / len(new)
    deviations = np.concatenate([old - old.mean(0), new - new.mean(0)])
    between = np.square(deviations.mean(1)).sum() / max(spare, 1)
    if spare >= FEWEST_FREEDOM:
        parts.append((between * weight, spare))
    else:
        parts.append((max(between, assumed**2) * weight, math.inf))
    variance = sum(part for part, _ in parts)
    # Welch and Satterthwaite's rule.
    unsure = sum(part**2 / freedom for part, freedom in parts)
    freedom = variance**2 / unsure if unsure else math.inf
    return Change(float(differences.mean()), math.sqrt(variance), freedom)
