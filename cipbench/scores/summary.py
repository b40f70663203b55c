"""From the values of each case to a record's metrics and checks."""

import math
from typing import Any

import numpy as np

from cipbench.scores.ranks import uniformity

METRICS = ("nrmse", "mean_error", "std_error", "energy_score", "energy_distance", "crps")
CHECKS = ("spread", "misfit", "roughness")
LEVEL = 1e-4  # the chance that one check flags an exact sampler
FAIR_SPREAD = (0.9, 1.1)
_INGREDIENTS = ("spread", "skill", "clipped", *(f"{check}_rank" for check in CHECKS))


def summarise(cases: list[dict[str, float]]) -> dict[str, Any]:
    names = dict.fromkeys([*METRICS, *_INGREDIENTS, *(name for case in cases for name in case)])
    per_case = {name: [_finite(case.get(name)) for case in cases] for name in names}
    known = {name: np.array([v for v in per_case[name] if v is not None]) for name in names}
    means = {name: float(values.mean()) if len(values) else None for name, values in known.items()}

    # Sums over cases, not a mean of ratios, which would put an exact sampler above 1.
    skill = known["skill"].sum()
    spread_skill = math.sqrt(known["spread"].sum() / skill) if skill > 0 else None
    metrics = {name: mean for name, mean in means.items() if name not in _INGREDIENTS}
    metrics["spread_skill"] = spread_skill

    details: dict[str, dict[str, Any]] = {
        check: uniformity(ranks) for check in CHECKS if len(ranks := known[f"{check}_rank"])
    }
    checks = dict.fromkeys(CHECKS, "not run")
    for check, detail in details.items():
        checks[check] = "failed" if detail["p_value"] < LEVEL else "passed"
    # Ranks also react to the shape of the spread. This check is about its size alone.
    if spread_skill is not None and FAIR_SPREAD[0] <= spread_skill <= FAIR_SPREAD[1]:
        checks["spread"] = "passed"
    if "misfit" in details:
        details["misfit"]["clipped"] = means["clipped"]
    return {"metrics": metrics, "checks": checks, "check_details": details, "per_case": per_case}


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
