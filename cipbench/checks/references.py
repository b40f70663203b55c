"""Whether a problem's reference is the posterior of its simulator."""

import time
from functools import cached_property

import numpy as np

from cipbench.checks.densities import UNLIKELY
from cipbench.checks.report import require
from cipbench.interfaces.problem import Cases, Posterior, Problem
from cipbench.interfaces.score import Case, Reference
from cipbench.scores.built_in import Calibration, Distribution
from cipbench.scores.ranks import rank, uniformity
from cipbench.scores.summary import LEVEL
from cipbench.support.seeds import stream

MOST_CASES, FEWEST_CASES, DRAWS = 200, 8, 32
SECONDS = 60.0  # after which a slow reference is judged on the cases so far
MOST_MISSING = 8  # cases in a row without a reference, after which there are taken to be no more
TOLERANCE = 0.01  # in excess CRPS
RANKS = {
    "spread_rank": "The reference is too narrow or too wide",
    "misfit_rank": "The reference fits y worse or better than the truth does",
    "roughness_rank": "The reference's draws are rougher or smoother than the truth",
    "shrinkage_rank": "The reference lies too near the prior's mean, or too far from it",
    "sum_rank": "The reference lies too high or too low",
}


class ReferenceChecks:
    """For an exact reference the truth is one more draw (Talts et al. 2018)."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def the_reference_is_calibrated_against_simulated_truths(self) -> None:
        for name, fault in RANKS.items():
            if len(ranks := self.values.get(name, ())):
                test = uniformity(np.array(ranks))
                require(
                    test["p_value"] >= LEVEL,
                    f"{fault}: over {len(ranks)} cases, the truth's rank among its draws misses "
                    f"the uniform distribution by {test['miss']:.2f}. Compare its prior and its "
                    "noise level with those in `simulate`.",
                )

    def the_reference_agrees_with_itself(self) -> None:
        for name, fault in {
            "excess_crps": "`sample` and `yardstick` give different distributions, or their draws "
            "are not independent",
            "mean_miss": "The mean from `moments` is not that of the draws",
            "std_miss": "The sd from `moments` is not that of the draws",
        }.items():
            if len(values := np.array(self.values.get(name, ()))) > 1:
                doubt = UNLIKELY * values.std(ddof=1) / len(values) ** 0.5
                require(
                    abs(values.mean()) < TOLERANCE + doubt, f"{fault} (by {values.mean():.2f})."
                )

    @cached_property
    def values(self) -> dict[str, list[float]]:
        """By name, over the test cases that have a reference."""
        prior = np.asarray(self.problem.simulate(Cases("train", range(DRAWS))).x, float)
        found: dict[str, list[float]] = {}
        started, last = time.monotonic(), 0
        for index in range(MOST_CASES):
            if case := self._case(index):
                for name, value in _statistics(case, prior).items():
                    found.setdefault(name, []).extend([value] * bool(np.isfinite(value)))
                last = index
            late = index >= FEWEST_CASES and time.monotonic() - started > SECONDS
            if late or index - last >= MOST_MISSING:
                break
        return found

    def _case(self, index: int) -> Case | None:
        pairs = self.problem.simulate(Cases("test", [index]))
        x, y, rng = pairs.x[0].astype("f4"), pairs.y[0].astype("f4"), stream("check", index)
        if (posterior := self.problem.reference(y)) is None:
            return None
        draws, others = posterior.sample(DRAWS, rng), posterior.yardstick(DRAWS, rng)
        require(
            draws.shape == others.shape == (DRAWS, *x.shape) and np.isfinite([draws, others]).all(),
            f"The reference must give finite draws of shape {(DRAWS, *x.shape)}.",
        )
        # The default moments are those of 20,000 further draws, which would only take long.
        own = type(posterior).moments is not Posterior.moments
        moments = posterior.moments() if own else (np.nan * x, np.nan * x)
        return Case(
            self.problem,
            draws.astype("f4"),
            x,
            y,
            Reference(others.astype("f4"), *moments),
            None,
            rng,
        )


def _statistics(case: Case, prior: np.ndarray) -> dict[str, float]:
    assert case.reference is not None
    sd, (mean, std) = np.where(prior.std(0) > 0, prior.std(0), np.inf), case.moments
    standard = ((case.fields - prior.mean(0)) / sd).reshape(DRAWS + 1, -1)
    exact = case.reference
    others, variance = exact.draws.mean(0, float), np.square(exact.std / sd).sum() or np.nan
    return {
        **Calibration().values(case),
        **Distribution().values(case),
        "shrinkage_rank": rank(standard @ ((others - prior.mean(0)) / sd).ravel(), case.rng),
        "sum_rank": rank(standard.sum(1), case.rng),
        # Both are zero on average: two independent means miss the true one in unrelated ways.
        "mean_miss": ((mean - exact.mean) * (others - exact.mean) / sd**2).sum() / variance,
        "std_miss": np.square(std / sd).sum() / variance - 1,
    }
