"""Matches old rows with new ones, and gives each measure its verdict."""

import json
import math
from dataclasses import dataclass

from cipbench.errors import InputError
from cipbench.regression.measures import Measure, cost, quality
from cipbench.reports.ranking import group, settings_of
from cipbench.store.records import Record

FALSE_ALARMS = 0.001  # over the whole table
TIME_EFFECT = 0.5


@dataclass(frozen=True)
class Finding:
    problem: str
    label: str
    measure: str
    verdict: str
    """`regression`, `inconclusive`, `passed`, `improved`, or `new` for a row with no past."""
    old: float | None = None
    new: float | None = None
    change: float | None = None
    """As a share; positive is worse."""
    visible: float | None = None
    """The smallest change that could have been reported; None if there is no telling."""


@dataclass(frozen=True)
class Comparison:
    verdict: str
    findings: list[Finding]


def compare_records(
    old: list[Record], new: list[Record], effect: float, score_effect: float, times: bool
) -> Comparison:
    before, after = _rows(old), _rows(new)
    before = {key: ok for key, row in before.items() if (ok := _finished(row))}
    if not before.keys() & after.keys():
        raise InputError(
            "There is nothing to compare: no finished old row has the problem, test cases and "
            "label of a new one."
        )
    findings, measured = [], []
    for key in sorted(before.keys() | after.keys()):
        example = (before.get(key) or after[key])[-1]
        names = example["problem"], example["label"]
        if key not in after:
            findings.append(Finding(*names, "the row has gone", "regression"))
        elif key not in before:
            findings.append(Finding(*names, "no old row", "new"))
        elif broken := [record["status"] for record in after[key] if record["status"] != "ok"]:
            findings.append(Finding(*names, f"run {broken[0]}", "regression"))
        else:
            sides = before[key], after[key]
            measured += [(names, one) for one in (*quality(*sides), *cost(*sides, times))]
    level = FALSE_ALARMS / max(sum(one.change.sd > 0 for _, one in measured), 1)
    effects = {"score": score_effect, "time": max(effect, TIME_EFFECT)}
    judged = [_judged(*names, one, effects.get(one.kind, effect), level) for names, one in measured]
    # A clock is never steady enough to vouch that nothing changed, so only its alarms count.
    verdicts = {finding.verdict for finding in findings} | {
        finding.verdict
        for finding, (_, one) in zip(judged, measured, strict=True)
        if one.kind != "time" or finding.verdict == "regression"
    }
    verdict = next((one for one in ("regression", "inconclusive") if one in verdicts), "passed")
    return Comparison(verdict, findings + judged)


def _judged(problem: str, label: str, one: Measure, effect: float, level: float) -> Finding:
    verdict, visible = one.change.verdict(effect, level), max(one.change.visible(level), effect)
    known = (one.change.size, visible) if math.isfinite(visible) else (None, None)
    return Finding(problem, label, one.name, verdict, one.old, one.new, *known)


def _rows(records: list[Record]) -> dict[str, list[Record]]:
    """The newest record of each row, with the other seeds of the same code and options.

    A run that broke before it had its cases takes those of its options."""

    def table(record: Record) -> str:
        keys = ("problem", "problem_version", "split")
        return json.dumps([*map(record.get, keys), record["options"]["problem"]], sort_keys=True)

    cases = {table(record): record["fingerprint"] for record in records if record["fingerprint"]}

    def row(record: Record) -> str:
        fingerprint = record["fingerprint"] or cases.get(table(record))
        return json.dumps([record["problem"], record["label"], record["split"], fingerprint])

    def variant(record: Record) -> object:
        return record["source"], table(record), settings_of(record)

    return {
        key: list({r["seed"]: r for r in held if variant(r) == variant(held[-1])}.values())
        for key, held in group(records, row).items()
    }


def _finished(records: list[Record]) -> list[Record]:
    return [record for record in records if record["status"] == "ok"]
