from collections.abc import Sequence
from pathlib import Path

from cipbench.commands.defaults import STORE
from cipbench.errors import require_choice
from cipbench.reports.formats import FORMATS
from cipbench.reports.ranking import board_key, boards
from cipbench.store.records import Record, require_records


def leaderboard(
    store: str | Path = STORE,
    *,
    format: str = "table",
    problem: str | None = None,
    beside: Sequence[Record] | None = None,
) -> str:
    """The store's leaderboards as table, markdown, csv, json or latex.

    `problem` keeps one problem's tables; `beside` keeps the tables that hold those records.
    """
    require_choice("format", format, FORMATS)
    records = require_records(Path(store), problem)
    if beside is not None:
        keys = {board_key(record) for record in beside}
        records = [record for record in records if board_key(record) in keys]
    return FORMATS[format](boards(records))
