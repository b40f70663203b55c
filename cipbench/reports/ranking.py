"""Groups records into boards of comparable rows, and ranks each board."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from cipbench.seeds import stream
from cipbench.store.records import Numbers, Record

RESAMPLES = 2000
SHORTEST_FIT = 0.1  # seconds: anything quicker trains nothing
FEWEST_CASES = 6  # with fewer, even a row that wins every case may do so by chance


@dataclass
class Row:
    """One label with one set of options on one machine, averaged over its seeds."""

    records: list[Record]
    name: str
    rank: int | None = None
    tied: bool = False
    interval: tuple[float, float] | None = None

    @property
    def newest(self) -> Record:
        return self.records[-1]

    @cached_property
    def finished(self) -> list[Record]:
        """By seed, so that asking for a row again changes no resample."""
        return sorted((r for r in self.records if r["status"] == "ok"), key=lambda r: r["seed"])

    @property
    def status(self) -> str:
        return next((r["status"] for r in self.records if r["status"] != "ok"), "ok")

    @cached_property
    def metrics(self) -> Numbers:
        return _means([record["metrics"] for record in self.finished or self.records])

    @cached_property
    def seconds(self) -> Numbers:
        return _means([record["seconds"] for record in self.finished or self.records])

    @property
    def checks(self) -> dict[str, str]:
        """A check that failed on any seed has failed."""
        verdicts = (self.finished or self.records)[-1]["checks"]
        return verdicts | dict.fromkeys(self.misses, "failed")

    @cached_property
    def misses(self) -> Numbers:
        """The size of the largest miss, for each check that failed."""
        misses: dict[str, Any] = {}
        for record in self.finished:
            for check, verdict in record["checks"].items():
                if verdict == "failed":
                    miss = record["check_details"][check]["miss"] or 0.0
                    misses[check] = max(miss, misses.get(check, 0.0))
        return misses


@dataclass
class Board:
    """Rows that share the problem's version, options, cases and draw count."""

    rows: list[Row]
    reference_cases: int = field(init=False)
    ranked_by: str = field(init=False)

    def __post_init__(self) -> None:
        distances = (
            row.finished[-1]["per_case"]["energy_distance"] for row in self.rows if row.finished
        )
        self.reference_cases = max((len(d) - d.count(None) for d in distances), default=0)
        everywhere = self.reference_cases == self.options["cases"]
        self.ranked_by = "energy_distance" if everywhere else "energy_score"
        self._rank()

    @property
    def example(self) -> Record:
        return self.rows[0].newest

    @property
    def options(self) -> dict[str, Any]:
        return self.example["options"]["problem"]

    def break_even(self, row: Row) -> int | None:
        """The number of cases from which simulating, training and sampling take less time than
        MCMC on the same machine. None where that never happens or cannot be told."""
        chain = self._chains.get(_machine(row)) if self._chains else None
        if chain is None or row.newest["oracle"] or row.newest["hardware"].get("self_reported"):
            return None
        simulate, train, sample = (row.seconds[phase] for phase in ("simulate", "train", "sample"))
        if sample is None or train is None or train < SHORTEST_FIT or sample >= chain:
            return None
        return math.ceil(((simulate or 0) + train) / (chain - sample) * self.options["cases"])

    @cached_property
    def _chains(self) -> dict[str, float | None]:
        """The sampling time of the best MCMC row on each machine."""
        rows = [row for row in self.rows if row.newest["method"] == "mcmc" and row.rank]
        return {_machine(row): row.seconds["sample"] for row in reversed(rows)}

    def _rank(self) -> None:
        """Sort by score. A row ties with the best of a group unless a paired bootstrap over
        cases and seeds puts it behind in 97.5% of resamples."""
        cases = self.options["cases"]
        weights = _resampling(cases, "bootstrap")
        scored, unscored = [], []
        for row in self.rows:
            values = np.array([r["per_case"][self.ranked_by] for r in row.finished], dtype=float)
            if values.size and not np.isnan(values).any():
                scored.append((values, row))
            else:
                unscored.append(row)
        scored.sort(key=lambda pair: pair[0].mean())
        leader, leading = None, np.empty(0)
        for place, (values, row) in enumerate(scored, start=1):
            # Rows resample their seeds independently; shifting one table does that cheaply.
            seed_weights = np.roll(_resampling(len(values), "seeds"), place, 0)
            resampled = np.einsum("rs,rs->r", weights @ values.T, seed_weights)
            if cases >= FEWEST_CASES:
                low, high = np.sort(resampled)[[RESAMPLES // 40, -1 - RESAMPLES // 40]]
                row.interval = float(low), float(high)
            if leader and (cases < FEWEST_CASES or np.mean(resampled > leading) < 0.975):
                row.rank, row.tied, leader.tied = leader.rank, True, True
            else:
                row.rank, leader, leading = place, row, resampled
        self.rows = [row for _, row in scored] + unscored


def boards(records: Iterable[Record]) -> list[Board]:
    """`records` come oldest first. The newest of each seed counts."""
    groups = group(records, board_key)
    return [Board(rows_of(groups[key])) for key in sorted(groups)]


def board_key(record: Record) -> str:
    cases = (record["problem_version"], record["fingerprint"], record["options"]["problem"])
    return json.dumps([record["problem"], record["split"], *cases], sort_keys=True)


def _machine(row: Row) -> str:
    return json.dumps(row.newest["hardware"], sort_keys=True)


@cache
def _resampling(count: int, *name: str | int) -> np.ndarray:
    """Bootstrap weights (resample, count)."""
    return stream(*name).multinomial(count, np.full(count, 1 / count), RESAMPLES) / count


def rows_of(records: list[Record]) -> list[Row]:
    rows = []
    for label, labelled in group(records, lambda record: record["label"]).items():
        variants = group(
            labelled, lambda r: json.dumps([settings_of(r), r["hardware"]], sort_keys=True)
        )
        settings = [settings_of(variant[0]) for variant in variants.values()]
        shared = {k for k, v in settings[0].items() if all(s.get(k) == v for s in settings)}
        for variant, own in zip(variants.values(), settings, strict=True):
            # Seeds run before the method's source last changed belong to another method.
            current = {r["seed"]: r for r in variant if r["source"] == variant[-1]["source"]}
            apart = ", ".join(f"{key}={value}" for key, value in own.items() if key not in shared)
            kept = sorted(current.values(), key=lambda record: record["created"])
            rows.append(Row(kept, f"{label} ({apart})" if apart else label))
    return rows


def settings_of(record: Record) -> dict[str, Any]:
    options = record["options"]
    base = {f"base.{key}": value for key, value in options.get("base", {}).get("fit", {}).items()}
    return {"method": record["method"], **options["fit"], **options["sample"], **base}


def group(records: Iterable[Record], key: Callable[[Record], str]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def _means(tables: Sequence[Numbers]) -> Numbers:
    means: Numbers = {}
    for name in tables[-1]:
        values = [value for table in tables if (value := table.get(name)) is not None]
        means[name] = sum(values) / len(values) if values else None
    return means
