"""Matches old rows with new ones, and gives each measure its verdict."""

import math
from dataclasses import dataclass

from cipbench.results.identity import group, row_names, rows_of
from cipbench.results.matching import matched
from cipbench.results.measures import Measure, cost, quality
from cipbench.store.records import Record
from cipbench.support.errors import InputError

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
    finished = [record for record in old if record["status"] == "ok"]
    before, after = (
        group(rows_of(records, context, by_machine=False), lambda row: row.identity.benchmark)
        for records, context in ((finished, ()), (new, old))
    )
    if not before.keys() & after.keys():
        raise InputError(
            "There is nothing to compare: no finished old row has the problem, test cases and "
            "label of a new one."
        )
    findings, measured = [], []
    for key in sorted(before.keys() | after.keys()):
        pairs = list(matched(before.get(key, []), after.get(key, [])))
        examples = [row.records[-1] for then, now in pairs if (row := now or then)]
        labels = row_names(examples, with_problem=True)
        for (then, now), example, label in zip(pairs, examples, labels, strict=True):
            names = example["problem"], label
            if now is None:
                findings.append(Finding(*names, "the row has gone", "regression"))
            elif now.failures:
                findings.append(Finding(*names, f"run {now.failures[0]['status']}", "regression"))
            elif then is None:
                findings.append(Finding(*names, "no old row", "new"))
            else:
                sides = then.records, now.records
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
