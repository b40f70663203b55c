"""What is compared between two rows: quality, counted cost, and time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cipbench.results.evidence import Change, paired_change
from cipbench.results.identity import machine_of
from cipbench.results.ranking import REFERENCED, heading
from cipbench.store.records import Record

# The sd between seeds that is assumed of a trained method, where there are too few to measure it.
ASSUMED = {"crps": 0.02, "score": 0.005, "std_error": 0.05, "spread_skill": 0.03}
ASSUMED |= {"solves": 0.05, "time": 0.1}
SHORTEST_TIME = 1.0  # seconds; less is mostly noise
COUNTED = {"flops": "FLOPs", "forward_solves": "solves", "adjoint_solves": "adjoint solves"}
COUNTED |= {"tangent_solves": "tangent solves"}
UNKNOWN = Change(0.0, math.inf, math.inf)


@dataclass(frozen=True)
class Measure:
    name: str
    kind: str
    """`score`, `quality`, `cost` or `time`."""
    old: float
    new: float
    change: Change


def quality(old: list[Record], new: list[Record]) -> Iterator[Measure]:
    trained = any(map(_has_random_fit, old + new))

    def paired(name: str) -> list[np.ndarray]:
        """(seed, case) for each side, over the cases that have a value throughout."""
        sides = [np.array([r["per_case"][name] for r in side], float) for side in (old, new)]
        known = np.isfinite(np.concatenate(sides)).all(0)
        return [side[:, known] for side in sides]

    def measure(name: str, kind: str, sides: list[np.ndarray], unit: float, sd: str) -> Measure:
        change = paired_change(sides[0] / unit, sides[1] / unit, trained * ASSUMED[sd])
        before, after = (float(side.mean()) for side in sides)
        return Measure(
            heading(name), kind, before, after, change if sides[0].shape[1] > 1 else UNKNOWN
        )

    scores, distances = paired("energy_score"), paired("energy_distance")
    if all(record["format"] > 1 for record in old + new):
        excess, multiscale = paired("excess_crps"), paired("multiscale_crps")
        if excess[0].size >= REFERENCED * max(multiscale[0].size, 1):
            # 1 + the excess is the CRPS itself, in units of an exact sampler's.
            yield measure("excess_crps", "score", excess, 1 + float(excess[0].mean()), "crps")
        elif multiscale[0].size and (unit := float(multiscale[0].mean())) > 0:
            yield measure("multiscale_crps", "score", multiscale, unit, "crps")
    elif scores[0].size and (unit := float(scores[0].mean())) > 0:
        # Half a change in the distance is the same change in the score, with less noise.
        if distances[0].shape == scores[0].shape:
            yield measure("energy_distance", "score", distances, 2 * unit, "score")
        else:
            yield measure("energy_score", "score", scores, unit, "score")
    if (errors := paired("std_error"))[0].size and (unit := float(errors[0].mean())) > 0:
        found = measure("std_error", "quality", errors, unit, "std_error")
        same_floor = old[0]["options"]["problem"]["draws"] == new[0]["options"]["problem"]["draws"]
        yield found if same_floor else replace(found, change=UNKNOWN)
    yield from _calibration(paired("spread"), paired("skill"), trained * ASSUMED["spread_skill"])


def _has_random_fit(record: Record) -> bool:
    """Only then can a seed move all cases alike. A record of version 0.3 does not say, and the
    methods that have options for their fit are taken to."""
    return record.get("random_fit", bool(record["options"]["fit"]))


def _calibration(
    spreads: list[np.ndarray], skills: list[np.ndarray], sd: float
) -> Iterator[Measure]:
    """Worse is further from 1, on a log scale."""
    if not (skills[0].size and all(side.sum(1).all() for side in skills)):
        return
    ratios = [np.sqrt(s.sum(1) / e.sum(1)) for s, e in zip(spreads, skills, strict=True)]
    means = [float(ratio.mean()) for ratio in ratios]
    if not all(ratio.all() for ratio in ratios):  # a point estimate has no spread
        size = float(means[0] > 0) - float(means[1] > 0)
        yield Measure("spread/skill", "quality", means[0], means[1], Change(size, 0.0, math.inf))
        return
    # The log ratio, with each case's first-order share in it.
    logs = [
        np.log(ratio)[:, None] + (s / s.mean(1, keepdims=True) - e / e.mean(1, keepdims=True)) / 2
        for ratio, s, e in zip(ratios, spreads, skills, strict=True)
    ]
    change = paired_change(logs[0], logs[1], sd) if logs[0].shape[1] > 1 else UNKNOWN
    size = abs(float(logs[1].mean())) - abs(float(logs[0].mean()))
    yield Measure("spread/skill", "quality", means[0], means[1], replace(change, size=size))


def cost(old: list[Record], new: list[Record], times: bool) -> Iterator[Measure]:
    """Of a whole fit, and of each draw."""
    timed = times and not old[0]["hardware"].get("self_reported")
    timed = timed and len({machine_of(record) for record in old + new}) == 1
    sizes = (side[0]["options"]["problem"] for side in (old, new))
    draws = [one["cases"] * one["draws"] for one in sizes]
    for phase, units in (("train", [1, 1]), ("sample", draws)):
        for key, name in COUNTED.items():
            sides = [[record["counts"][phase].get(key) for record in side] for side in (old, new)]
            # An adaptive sampler's solves vary with its seed, and FLOPs do not.
            sd = ASSUMED["solves"] * (key != "flops")
            yield from _ratio(f"{phase} {name}", "cost", sides, units, 1, sd)
        if timed:
            seconds = [[record["seconds"][phase] for record in side] for side in (old, new)]
            yield from _ratio(
                f"{phase} time", "time", seconds, units, SHORTEST_TIME, ASSUMED["time"]
            )


def _ratio(
    name: str, kind: str, totals: list[list[Any]], units: list[int], least: float, sd: float
) -> Iterator[Measure]:
    if any(None in side for side in totals) or max(map(max, totals)) < least:
        return
    old, new = (np.array(side, float)[:, None] / n for side, n in zip(totals, units, strict=True))
    unit = max(float(old.mean()), least / units[0])
    change = paired_change(old / unit, new / unit, sd)
    if kind == "time" and change.sd:  # two runs differ by more than the seeds of one do
        change = Change(change.size, max(change.sd, sd * 2**0.5), math.inf)
    yield Measure(name, kind, float(old.mean()), float(new.mean()), change)
