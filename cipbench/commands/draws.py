import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from cipbench.runs.cases import drawn_by
from cipbench.store.entries import Damaged, in_use, read_entry
from cipbench.store.records import require_records
from cipbench.support.defaults import STORE
from cipbench.support.errors import InputError


def draws(record: Mapping[str, Any] | str | Path, *, store: str | Path | None = None) -> np.ndarray:
    """A finished row's draws (case, draw, *x) in float32, read-only and mapped from disk. A case
    for which a control had no reference is NaN.

    Args:
        record: As `run` returns it, or the path of one in a store.
        store: By default, the one that the record came from, or else `.cipbench`.
    """
    if isinstance(record, str | Path):
        store, record = store or Path(record).parent.parent, require_records(Path(record))[-1]
    root, row = Path(store or record.get("store", STORE)), f"'{record['label']}'"
    if record["status"] != "ok":
        raise InputError(f"{row} did not finish, so it has no draws.")
    if record["hardware"].get("self_reported"):
        raise InputError(f"The draws of {row} came from another program, and are not kept.")
    if "entries" not in record:
        raise InputError(f"A record of format 1 does not name its draws. Run: {record['command']}")
    [name] = (name for name in record["entries"] if name.startswith("draws/"))
    with in_use(root):
        try:
            entry = read_entry(root / "draws" / Path(name).name)
        except Damaged as damage:
            raise InputError(
                f"The store {root} lacks the draws of {row}: {damage}. Name the `store` that has "
                f"them, or run: {record['command']}"
            ) from None
        if entry.digest != record["entries"][name]:
            raise InputError(f"The draws of {row} have been made again. Use the newer record.")
        first = next((case for case in drawn_by(entry) if case is not None), None)
        if first is None:
            raise InputError(f"{row} has no draws, since no case has a reference.")
        # The store has a file for each case. This one has no name, and goes with the array.
        with TemporaryFile(dir=root if os.access(root, os.W_OK) else None) as file:
            for case in drawn_by(entry):
                file.write(np.ascontiguousarray(first * np.nan if case is None else case).data)
            file.flush()
            return np.memmap(file, first.dtype, "r").reshape(-1, *first.shape)
