"""From the scores' values for each case to a record's metrics and checks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cipbench.interfaces.score import Case, Score
from cipbench.scores.ranks import uniformity
from cipbench.support.arrays import real

METRICS = (
    *("excess_crps", "multiscale_crps", "nrmse", "mean_error", "std_error", "excess_misfit"),
    *("coverage_90", "energy_score", "energy_distance", "crps", "psnr", "ssim", "mmd"),
    *("sliced_wasserstein", "spectrum_error"),
)
CHECKS = ("spread", "misfit", "roughness")
LEVEL = 1e-4  # the chance that one check flags an exact sampler
FAIR_SPREAD = (0.9, 1.1)
Values = Mapping[str, float]


def values_of(score: Score, case: Case) -> dict[str, float]:
    skipped = "reference" in score.needs and case.reference is None
    return {} if skipped else _named(score, score.values(case))


def reduced(score: Score, cases: Sequence[dict[str, float]]) -> Values:
    """Also adds to the cases that it has scored their values from `across_cases`."""
    for name, values in score.across_cases().items() if any(cases) else ():
        for case, value in zip(filter(None, cases), values, strict=True):
            case[name] = value
    known = {name: _known(values) for name, values in _per_case(cases).items()}
    return _named(score, score.reduce(known)) if known else {}


def summarise(cases: Sequence[Values], metrics: Values) -> dict[str, Any]:
    """With every key of a record's scores, even where there was nothing to score."""
    always = [*METRICS, "spread", "skill", "clipped", *(f"{check}_rank" for check in CHECKS)]
    per_case = {name: [None] * len(cases) for name in always} | _per_case(cases)
    details: dict[str, dict[str, Any]] = {
        check: uniformity(ranks)
        for check in CHECKS
        if len(ranks := _known(per_case[f"{check}_rank"]))
    }
    checks = dict.fromkeys(CHECKS, "not run")
    for check, detail in details.items():
        checks[check] = "failed" if detail["p_value"] < LEVEL else "passed"
    # Ranks also react to the shape of the spread. This check is about its size alone.
    if FAIR_SPREAD[0] <= metrics.get("spread_skill", 0) <= FAIR_SPREAD[1]:
        checks["spread"] = "passed"
    if "misfit" in details:
        details["misfit"]["clipped"] = float(_known(per_case["clipped"]).mean())
    columns = {name: _finite(metrics.get(name)) for name in [*METRICS, *metrics, "spread_skill"]}
    return {"metrics": columns, "checks": checks, "check_details": details, "per_case": per_case}


def _named(score: Score, found: Any) -> dict[str, float]:
    named = found if isinstance(found, Mapping) else {score.name: found}
    return {
        str(name): float(real(value, "It came back") if np.iscomplexobj(value) else value)
        for name, value in named.items()
        if value is not None
    }


def _per_case(cases: Sequence[Values]) -> dict[str, Any]:
    names = dict.fromkeys(name for case in cases for name in case)
    return {name: [_finite(case.get(name)) for case in cases] for name in names}


def _known(values: Sequence[float | None]) -> np.ndarray:
    return np.array([value for value in values if value is not None])


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
