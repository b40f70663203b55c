"""The columns that a leaderboard can have, and those that it has unless asked for others."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from cipbench.interfaces.meter import COUNTS
from cipbench.results.identity import problem_options, settings_of
from cipbench.results.ranking import HEADINGS, Board, Row, heading
from cipbench.support.errors import InputError, unknown

USUAL = ("nrmse", "std_error", "excess_misfit", "coverage_90")
USUAL_IN_FORMAT_1 = ("energy_distance", "nrmse", "mean_error", "std_error", "crps", "spread_skill")
MISSION = ("nrmse", "std_error")  # shown even where there is no value
TIMES = {"simulate": "simulate", "train": "train", "sample": "sample", "compile": "warm-up"}
FIXED = ("rank", "method", "track", "machine", "flags")
SHOWN_WARM_UP = 0.5  # seconds


@dataclass(frozen=True)
class Column:
    heading: str
    value: Callable[[Row], Any]
    kind: str = "other"
    """`score`, `time`, `option` or `other`."""


def catalogue(board: Board) -> dict[str, Column]:
    """By name. Of a score and an option with one name, the option keeps its longer one."""
    columns = {
        "interval": Column("95% interval", lambda row: row.interval),
        "draws": Column("draws", lambda row: row.draws),
        "seeds": Column("seeds", lambda row: len(row.records)),
        "cases_to_overtake": Column("cases to overtake", board.break_even),
    }
    for phase, name in TIMES.items():
        columns[f"{phase}_seconds"] = Column(f"{name} s", partial(_seconds, phase), "time")
    for count in COUNTS:
        for phases in (["train"], ["sample"], ["train", "sample"]):
            name = f"{phases[0]}_{count}" if len(phases) == 1 else count
            columns[name] = Column(heading(name), partial(_count, phases, count))
    taken = {*FIXED, *(column.heading for column in columns.values())}
    for name in dict.fromkeys([*HEADINGS, *(name for row in board.rows for name in row.metrics)]):
        shown = f"{name} (score)" if heading(name) in taken else heading(name)
        key = f"metrics.{name}" if name in (*columns, *FIXED) else name
        columns[key] = Column(shown, partial(_metric, name), "score")
    for name in dict.fromkeys(name for row in board.rows for name in options_of(row)):
        for alias in (name, name.partition(".")[2]):
            columns.setdefault(alias, Column(alias, partial(_option, name), "option"))
    return columns


def usual(board: Board) -> list[str]:
    """The ranking score, the mission's columns, the problem's and plugins' scores, and whatever
    tells the rows apart."""
    columns, rows, old = catalogue(board), board.rows, board.example["format"] == 1
    own = [name for name, one in columns.items() if one.kind == "score" and name not in HEADINGS]
    names = [board.ranked_by, "interval"]
    for name in (*(USUAL_IN_FORMAT_1 if old else USUAL), *own):
        wanted = name in MISSION and not old
        if name not in names and (
            wanted or any(columns[name].value(row) is not None for row in rows)
        ):
            names.append(name)
    further = {
        "compile_seconds": any((row.seconds.get("compile") or 0) >= SHOWN_WARM_UP for row in rows),
        "cases_to_overtake": old and any(map(board.break_even, rows)),
        "draws": any(row.draws != board.draws for row in rows),
        "seeds": any(len(row.records) > 1 for row in rows),
    }
    return [*names, "train_seconds", "sample_seconds", *(name for name in further if further[name])]


def chosen(boards: Sequence[Board], asked: str | Sequence[str]) -> list[str]:
    """The catalogue's names for what a user typed, which may be a heading or a record's key."""
    known: dict[str, str] = dict.fromkeys(FIXED, "")
    for board in boards:
        columns = catalogue(board)
        known |= {_plain(column.heading): name for name, column in columns.items()}
        known |= {_plain(name): name for name in columns}
    texts = [asked] if isinstance(asked, str) else asked
    if not (words := [word.strip() for text in texts for word in text.split(",") if word.strip()]):
        raise InputError("Name at least one column.")
    for word in words:
        if _plain(word) not in known:
            raise unknown("column", word, set(filter(None, known.values())))
    return list(dict.fromkeys(filter(None, (known[_plain(word)] for word in words))))


def options_of(row: Row) -> dict[str, Any]:
    """As `--set` names them, with the value that the method chose for a null one."""
    record = (row.finished or row.records)[-1]
    noted, settings = record["diagnostics"], settings_of(record)
    method = {
        f"method.{key}": noted.get(key) if value in (None, "auto") and key in noted else value
        for name, value in reversed(settings.items())
        if (key := name.rpartition("base.")[2]) not in ("method", "problem.draws")
    }
    return method | {f"problem.{key}": value for key, value in problem_options(record).items()}


def _plain(name: str) -> str:
    name = re.sub(r"^(counts|options\.(fit|sample))\.", "", name.lower())
    return re.sub(r"^seconds_(.*)", r"\1_seconds", re.sub(r"[\s./-]", "_", name))


def _seconds(phase: str, row: Row) -> float | None:
    return row.seconds.get(phase)


def _metric(name: str, row: Row) -> float | None:
    return row.metrics.get(name)


def _option(name: str, row: Row) -> Any:
    return options_of(row).get(name)


def _count(phases: list[str], name: str, row: Row) -> int | None:
    """A mean over the seeds."""
    counts = [record["counts"][phase].get(name) for record in row.finished for phase in phases]
    known = [count for count in counts if count is not None]
    return round(sum(known) / len(row.finished)) if known else None
