"""Every score of one case."""

import math

import numpy as np
import torch

from cipbench.interfaces.problem import Problem
from cipbench.scores.proper import crps, energy_distance, energy_score, mean_distance
from cipbench.scores.ranks import rank, roughness

MISFIT_DRAWS = 64  # each costs a solve


def score_case(
    problem: Problem,
    draws: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    reference: dict[str, np.ndarray] | None,
    rng: np.random.Generator,
    *annotations: np.ndarray,
) -> dict[str, float]:
    """`draws` is (draws, *x). A value that this case cannot have is NaN or left out."""
    fields = np.concatenate([x[None], draws], dtype=np.float64)  # the truth first
    flat = fields.reshape(len(fields), -1)
    truth, sample, offset = flat[0], flat[1:], problem.x.offset
    mean, std, within = sample.mean(0), sample.std(0, ddof=1), mean_distance(sample)
    values = {
        "nrmse": _relative(mean, truth, offset),
        "energy_score": energy_score(sample, truth, within),
        "crps": crps(sample, truth),
        "spread": float(std @ std) * (len(sample) + 1) / len(sample),
        "skill": float(np.square(mean - truth).sum()),
        "spread_rank": rank(np.linalg.norm(flat - flat.mean(0), axis=1), rng),
    }
    if x.ndim > 1:
        values["roughness_rank"] = rank(roughness(fields), rng)
    if "log_likelihood" in problem.offers():
        # Evenly spaced, in case neighbouring draws come from one chain.
        chosen = np.linspace(1, len(draws), min(MISFIT_DRAWS, len(draws))).round().astype(int)
        values |= _misfit(problem, fields[[0, *chosen]], y, rng)
    if reference is not None:
        exact = reference["draws"].reshape(-1, x.size).astype(np.float64)
        values["mean_error"] = _relative(mean, reference["mean"].ravel(), offset)
        values["std_error"] = _relative(std, reference["std"].ravel(), 0.0)
        values["energy_distance"] = energy_distance(sample, exact, within)
    return problem.scores(draws, x, y, *annotations) | values


def _relative(estimate: np.ndarray, target: np.ndarray, offset: float) -> float:
    size = np.linalg.norm(target + offset)
    return float(np.linalg.norm(estimate - target) / size) if size > 0 else math.nan


def _misfit(
    problem: Problem, fields: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> dict[str, float]:
    clipped = problem.x.clipped(fields)
    with torch.no_grad():
        fits = problem.log_likelihood(torch.from_numpy(clipped), torch.tensor(y).double())
    return {
        "misfit_rank": rank(-fits.numpy(), rng),
        "clipped": float(np.mean(clipped[1:] != fields[1:])),
    }
