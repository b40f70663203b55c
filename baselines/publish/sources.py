"""The committed records and benchmark results."""

import json
from pathlib import Path
from typing import Any

from cipbench.results.ranking import Board, Row, boards
from cipbench.store.records import require_records

ROOT = Path(__file__).parents[2]
BENCHMARKS = "benchmarks.json"
PROBLEMS = ("heat", "helmholtz", "ct")
Line = dict[str, Any]
"""One line of a table, by column."""


class Sources:
    def __init__(self, folder: Path) -> None:
        self.boards = boards(require_records(folder))
        self.benchmarks = json.loads((folder / BENCHMARKS).read_bytes())

    def tables_of(self, problem: str) -> list[Board]:
        """The one with the most rows first."""
        found = [board for board in self.boards if board.example["problem"] == problem]
        return sorted(found, key=lambda board: -len(board.rows))

    def row(self, problem: str, label: str) -> Row:
        """At the `cpu` preset, whose table may hold `gpu` rows too."""
        rows = (row for board in self.tables_of(problem) for row in board.rows)
        return next(
            row for row in rows if (row.newest["label"], row.newest["preset"]) == (label, "cpu")
        )

    def lines(self, *tests: str) -> list[Line]:
        return [
            line for test in tests for line in self.benchmarks[f"test_{test}"]["lines"].values()
        ]


def seconds_a_draw(row: Row) -> float:
    sizes = row.newest["options"]["problem"]
    return (row.seconds["sample"] or 0.0) / (sizes["cases"] * sizes["draws"])


def take_in(results: Path) -> None:
    """Each benchmark that ran replaces its earlier line."""
    path, report = ROOT / "baselines" / BENCHMARKS, json.loads(results.read_bytes())
    kept = json.loads(path.read_bytes()) if path.exists() else {}
    for case in report["benchmarks"]:
        test = kept.setdefault(case["name"].partition("[")[0], {"lines": {}})
        test["processor"] = report["machine_info"]["cpu"]["brand_raw"]
        test["lines"][case["param"] or ""] = case["extra_info"]
    path.write_text(json.dumps(kept, indent=1) + "\n")
