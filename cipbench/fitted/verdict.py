"""What the user is told about a fit and their measurements."""

from typing import Any

NAMED = 10  # cases


def calibration_text(calibration: dict[str, Any] | None, outdated: bool = False) -> str:
    if outdated:
        return (
            "No held-out calibration applies: the model's was measured with other code or sampling "
            "options. `cipbench fit` measures it again."
        )
    if calibration is None:
        return "No held-out calibration: the sampler is untrained, or too slow for one."
    failed = [check for check, verdict in calibration["checks"].items() if verdict == "failed"]
    shown = {"nRMSE": "nrmse", "spread/skill (1 is right)": "spread_skill"}
    values = [
        f"{k} {calibration['metrics'][v]:.3g}"
        for k, v in shown.items()
        if v in calibration["metrics"]
    ]
    checks = f"failed checks: {', '.join(failed)}" if failed else "no failed check"
    return f"On {calibration['cases']} held-out cases: {', '.join([*values, checks])}."


def familiarity_text(faults: list[list[str]]) -> str:
    strange = [index for index, found in enumerate(faults) if found]
    if not strange:
        return "Every measurement looks like the training data."
    return (
        f"WARNING: {len(strange)} of {len(faults)} measurements are unlike the training data "
        f"(cases {_listed(strange)}). In case {strange[0]}, {' and '.join(faults[strange[0]])}. "
        "Their draws may be confidently wrong. Check the units, the noise level and the order of "
        "the axes."
    )


def convergence_text(converged: list[bool | None]) -> str:
    cases = [index for index, verdict in enumerate(converged) if verdict is False]
    return (
        f"WARNING: the sampler had not converged for {len(cases)} of {len(converged)} measurements "
        f"(cases {_listed(cases)}). Their draws need not follow the posterior. Let it run longer."
    )


def _listed(cases: list[int]) -> str:
    return ", ".join(map(str, cases[:NAMED])) + ", ..." * (len(cases) > NAMED)
