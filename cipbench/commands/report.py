from collections.abc import Sequence
from pathlib import Path

from cipbench.commands.outputs import require_writable, stored_in
from cipbench.reports.columns import chosen
from cipbench.results.ranking import boards, only
from cipbench.store.records import require_records
from cipbench.support.defaults import STORE
from cipbench.support.files import atomic


def report(
    output: str | Path,
    *,
    store: str | Path = STORE,
    problem: str | None = None,
    method: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
) -> Path:
    """Write the store's leaderboards, plots and maps as one HTML page that needs no network."""
    require_writable(Path(output), *([store] if Path(store).is_file() else stored_in(store)))
    found = boards(require_records(Path(store), problem))
    names = None if columns is None else chosen(found, columns)
    found = only(found, method)

    from cipbench.reports.page import page

    with atomic(Path(output)) as file:
        file.write(page(found, Path(store), names).encode())
    return Path(output)
