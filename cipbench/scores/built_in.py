"""The scores that every row gets. docs/scores.md has their formulas."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from cipbench.interfaces.score import Case, Score
from cipbench.scores.proper import crps, energy_distance, energy_score, mean_distance
from cipbench.scores.ranks import rank, roughness

MISFIT_DRAWS = 64  # each costs a solve


class ProblemsOwn(Score):
    """Those of a problem that has a `scores` method."""

    name = "the problem's own"

    def values(self, case: Case) -> Mapping[str, float]:
        known = () if case.annotations is None else (case.annotations,)
        return case.problem.scores(case.draws, case.x, case.y, *known)


class Accuracy(Score):
    """Errors and proper scores against the truth, and against the reference where there is one."""

    name = "accuracy"

    def values(self, case: Case) -> Mapping[str, float]:
        flat, (mean, std) = case.fields.reshape(len(case.fields), -1), case.moments
        truth, draws, offset = flat[0], flat[1:], case.problem.x.offset
        within, exact = mean_distance(draws), case.reference
        values = {
            "nrmse": _relative(mean, case.fields[0], offset),
            "mean_error": _relative(mean, exact.mean, offset) if exact else math.nan,
            "std_error": _relative(std, exact.std, 0.0) if exact else math.nan,
            "energy_score": energy_score(draws, truth, within),
            "energy_distance": math.nan,
            "crps": crps(draws, truth),
        }
        if exact:
            others = exact.draws.reshape(-1, truth.size).astype(np.float64)
            values["energy_distance"] = energy_distance(draws, others, within)
        return values


class Calibration(Score):
    """Spread against skill, and the truth's ranks among the draws, which `checks` then tests."""

    name = "calibration"

    def values(self, case: Case) -> Mapping[str, float]:
        fields, (mean, std), count = case.fields, case.moments, len(case.draws)
        flat = fields.reshape(len(fields), -1)
        values = {
            "spread": float(np.vdot(std, std)) * (count + 1) / count,
            "skill": float(np.square(mean - fields[0]).sum()),
            "clipped": math.nan,
            "spread_rank": rank(np.linalg.norm(flat - flat.mean(0), axis=1), case.rng),
            "misfit_rank": math.nan,
            "roughness_rank": rank(roughness(fields), case.rng) if case.x.ndim > 1 else math.nan,
        }
        if "log_likelihood" in case.problem.offers():
            # Evenly spaced, in case neighbouring draws come from one chain.
            some = fields[[0, *np.linspace(1, count, min(MISFIT_DRAWS, count)).round().astype(int)]]
            clipped, y = case.problem.x.clipped(some), torch.tensor(case.y).double()
            with torch.no_grad():
                fits = case.problem.log_likelihood(torch.from_numpy(clipped), y)
            values["misfit_rank"] = rank(-fits.numpy(), case.rng)
            values["clipped"] = float(np.mean(clipped[1:] != some[1:]))
        return values

    def reduce(self, values: Mapping[str, np.ndarray]) -> Mapping[str, float]:
        # Sums over cases, not a mean of ratios, which would put an exact sampler above 1.
        skill = values["skill"].sum()
        return {"spread_skill": math.sqrt(values["spread"].sum() / skill) if skill else math.nan}


BUILT_IN = (Accuracy, Calibration)


def _relative(estimate: np.ndarray, target: np.ndarray, offset: float) -> float:
    size = np.linalg.norm(target + offset)
    return float(np.linalg.norm(estimate - target) / size) if size > 0 else math.nan
