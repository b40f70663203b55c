"""What the user is told about a fit and their measurements."""

from typing import Any

NAMED = 10  # cases


def calibration_text(calibration: dict[str, Any] | None) -> str:
    if calibration is None:
        return "No held-out calibration: the sampler is untrained, changed, or too slow for one."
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
    cases = ", ".join(map(str, strange[:NAMED])) + ", ..." * (len(strange) > NAMED)
    return (
        f"WARNING: {len(strange)} of {len(faults)} measurements are unlike the training data "
        f"(cases {cases}). In case {strange[0]}, {' and '.join(faults[strange[0]])}. Their draws "
        "may be confidently wrong. Check the units, the noise level and the order of the axes."
    )
