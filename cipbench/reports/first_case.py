"""One figure for each problem of a run, with a row for each method."""

from collections.abc import Sequence
from pathlib import Path

from cipbench.interfaces.problem import Problem
from cipbench.results.identity import row_names
from cipbench.runs.cases import read_case
from cipbench.runs.data import read_pairs
from cipbench.runs.plugins import running
from cipbench.runs.record import Phases
from cipbench.store.records import Record
from cipbench.support.files import digest, if_writable
from cipbench.support.progress import say


def save_first_case(
    store: Path, problem: Problem, results: Sequence[tuple[Record, Phases]]
) -> None:
    drawn = [(record, read_case(phases.get("sample"), 0), phases) for record, phases in results]
    names = row_names([record for record, *_ in drawn])
    rows = {name: case["draws"] for name, (_, case, _) in zip(names, drawn, strict=True) if case}
    if not rows:
        return
    ids = [record["id"] for record, case, _ in drawn if case]
    path = store / "figures" / f"{ids[0]}{'' if len(ids) == 1 else f'-{digest(ids)[:8]}'}.png"
    if not path.exists():
        from cipbench.reports.figure import save_figure  # matplotlib takes a second to import

        phases = next(phases for _, case, phases in drawn if case)
        pairs, exact = read_pairs(phases["simulate"]), read_case(phases.get("reference"), 0)
        with if_writable(), running(type(problem)):
            save_figure(path.absolute(), problem, pairs.x[0], pairs.y[0], rows, exact)
    if path.exists():
        say(f"Figure: {path}")
