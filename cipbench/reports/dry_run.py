"""The text of a suite's dry run."""

from typing import Any

from tabulate import tabulate


def cells_text(cells: list[dict[str, Any]]) -> str:
    lines = [
        [
            cell["problem"],
            " ".join(f"{k[8:]}={v}" for k, v in cell["settings"].items() if k[:8] == "problem."),
            cell["label"],
            cell["seed"],
            "all" if "score" in cell["stored"] else ", ".join(cell["stored"]) or "nothing",
        ]
        for cell in cells
    ]
    left = sum("score" not in cell["stored"] for cell in cells)
    grid = tabulate(
        lines, ["problem", "options", "method", "seed", "stored"], disable_numparse=True
    )
    return f"{grid}\n\n{len(cells)} cells, {left} with work to do."
