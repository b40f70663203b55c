"""What a leaderboard shows: a caption, cells and footnotes for people, or plain values."""

from dataclasses import dataclass
from typing import Any

from cipbench.results.identity import group, precision_of
from cipbench.results.ranking import FEWEST_CASES, HEADINGS, Board, Row, heading

UNSET = (None, "", "auto", [None, None])  # options that a caption leaves out
LATER_COLUMNS = (
    "train s",
    "sample s",
    "warm-up s",
    "cases to overtake",
    "seeds",
    "machine",
    "flags",
)
SHOWN_WARM_UP = 0.5  # seconds
TEXT_COLUMNS = ("rank", "method", "flags", "verdict", "problem", "measure")


@dataclass
class Table:
    caption: str
    header: list[str]
    cells: list[list[str]]
    notes: list[str]

    def __post_init__(self) -> None:
        """A line break in a user's text would end a caption or a row, in every format."""
        self.caption = _one_line(self.caption)
        self.header, self.notes, *self.cells = (
            [_one_line(text) for text in line] for line in (self.header, self.notes, *self.cells)
        )


def table(board: Board) -> Table:
    rows, metrics = board.rows, [row.metrics for row in board.rows]
    names = dict.fromkeys([*HEADINGS, *(name for values in metrics for name in values)])
    columns = {
        "rank": [f"{row.rank or '-'}{'=' * row.tied}" for row in rows],
        "method": [row.name + "*" * row.newest["oracle"] for row in rows],
        HEADINGS[board.ranked_by]: [number(values.get(board.ranked_by)) for values in metrics],
        "95% interval": [" to ".join(map(number, row.interval or [None])) for row in rows],
    }
    for name in names:
        if name not in (board.ranked_by, "energy_score") and any(
            v.get(name) is not None for v in metrics
        ):
            taken = heading(name) in (*columns, *LATER_COLUMNS)
            columns[f"{name} (score)" if taken else heading(name)] = [
                number(values.get(name)) for values in metrics
            ]
    for phase in ("train", "sample"):
        columns[f"{phase} s"] = [_time(row, phase) for row in rows]
    if warm_up := any((row.seconds.get("compile") or 0) >= SHOWN_WARM_UP for row in rows):
        columns["warm-up s"] = [_time(row, "compile") for row in rows]
    overtakes = [board.break_even(row) for row in rows]
    if any(overtakes):
        columns["cases to overtake"] = [str(count or "-") for count in overtakes]
    if any(len(row.records) > 1 for row in rows):
        columns["seeds"] = [str(len(row.records)) for row in rows]

    machines = list(dict.fromkeys(_hardware(row) for row in rows))
    notes = [f"Times on {machines[0]}."]
    if len(machines) > 1:
        columns["machine"] = [str(machines.index(_hardware(row)) + 1) for row in rows]
        legend = "; ".join(f"{number}: {name}" for number, name in enumerate(machines, start=1))
        notes = [f"Compare times only within a machine. {legend}."]
    columns["flags"] = [_flags(row) for row in rows]
    for built, alike in group(rows, lambda row: row.architecture or "").items():
        notes += [f"{', '.join(row.name for row in alike)}: {built}."] * bool(built)
    if reduced := [row.name for row in rows if _precision(row) == "bfloat16"]:
        notes.append(f"In bfloat16: {', '.join(reduced)}.")
    if warm_up:
        notes.append("Warm-up is one-off work, such as imports, and is not in the other times.")
    if board.options["cases"] < FEWEST_CASES:
        notes.append(f"Too few cases to rank: that takes {FEWEST_CASES}.")
    if any(row.newest["oracle"] for row in rows):
        notes.append("* Made from the reference posterior.")
    if any(overtakes):
        notes.append(
            "Cases to overtake: from that many, fitting and sampling is quicker than MCMC."
        )
    if any(row.tied for row in rows):
        notes.append("= A tie, by a paired bootstrap over cases.")
    if any(row.misses for row in rows):
        notes.append("Flags are failed checks, with the size of the miss from 0 to 1.")
    if any(row.unconverged[0] for row in rows):
        notes.append("Unconverged counts the cases on which the sampler stopped too early.")
    if 0 < board.reference_cases < board.options["cases"]:
        notes.append(f"Only {board.reference_cases} of the cases have a reference.")
    cells = [list(line) for line in zip(*columns.values(), strict=True)]
    return Table(_caption(board), list(columns), cells, notes)


def values(board: Board) -> list[dict[str, Any]]:
    """Each row with the keys of a record, for JSON and CSV."""
    shared = ("problem", "method", "label", "preset", "split", "fingerprint", "command")
    return [
        {
            **{key: value for key, value in row.newest.items() if key in shared},
            "name": row.name,
            "rank": row.rank,
            "tied": row.tied,
            "ranked_by": board.ranked_by,
            "interval": dict(zip(("low", "high"), row.interval or (None, None), strict=True)),
            "seeds": sorted(record["seed"] for record in row.records),
            "cases": board.options["cases"],
            "draws": board.options["draws"],
            "reference_cases": board.reference_cases,
            "status": row.status,
            "flags": _flags(row),
            "architecture": row.architecture,
            "metrics": row.metrics,
            "checks": row.checks,
            "seconds": row.seconds,
            "cases_to_overtake_mcmc": board.break_even(row),
            "hardware": row.newest["hardware"] | {"precision": _precision(row)},
        }
        for row in board.rows
    ]


def _caption(board: Board) -> str:
    record, options = board.example, dict(board.options)
    sizes = f"{options.pop('cases')} {record['split']} cases x {options.pop('draws')} draws"
    pairs = f"{options.pop('pairs')} training pairs"
    rest = [f"{key}={value}" for key, value in options.items() if value not in UNSET]
    # Tables on a file that was mended differ in nothing else.
    if any(key.startswith("problem.") for key in record.get("files", {})) and record.get(
        "training"
    ):
        pairs += f" ({str(record['training'])[:8]})"
    return f"{record['problem']} v{record['problem_version']}: {', '.join([sizes, pairs, *rest])}"


def _hardware(row: Row) -> str:
    hardware = row.newest["hardware"]
    if hardware.get("self_reported"):
        return "self-reported, in brackets"
    threads = f"{hardware['threads']} thread{'s' * (hardware['threads'] > 1)}"
    each = f" in each of {hardware['ranks']} processes" if hardware.get("ranks") else ""
    return f"{hardware['gpu'] or hardware['cpu']}, {threads}{each}"


def _precision(row: Row) -> str | None:
    return precision_of((row.finished or row.records)[-1])


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _time(row: Row, phase: str) -> str:
    text = number(row.seconds[phase], ".1f")
    return f"({text})" if text != "-" and row.newest["hardware"].get("self_reported") else text


def _flags(row: Row) -> str:
    flags = [f"{check} {miss:.2f}" for check, miss in row.misses.items()]
    if row.unconverged[0]:
        flags.insert(0, "unconverged {}/{}".format(*row.unconverged))
    if row.status != "ok":
        flags.insert(0, f"run {row.status}".upper())
    elif row.failures:
        flags.insert(0, "a rerun did not finish")
    return ", ".join(flags)


def number(value: float | None, form: str = "#.3g") -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else format(value, form)
