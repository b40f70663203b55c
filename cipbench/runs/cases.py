"""A store entry with one file for each case, which a killed run goes on from."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cipbench.interfaces.checkpoint import read_piece, write_piece
from cipbench.interfaces.meter import Meter, total
from cipbench.store.entries import Entry
from cipbench.support.files import Arrays, read_arrays
from cipbench.support.progress import progress

Piece = tuple[Arrays, dict[str, Any]]
"""A case's arrays, with the meter's reading of what they cost."""


def for_each_case(
    title: str,
    folder: Path,
    groups: Sequence[range],
    meter: Meter,
    make: Callable[[range], Sequence[Piece]],
) -> dict[str, Any]:
    """Makes the cases group by group, and gives their total cost and each one's notes."""
    set_up, count = meter.read(), groups[-1].stop  # making the method and loading its fit
    readings: list[dict[str, Any]] = []
    with progress(title, len(list(folder.glob("*.npz"))) / count) as show:
        for group in groups:
            pieces: list[Any] = [read_piece(_file(folder, index)) for index in group]
            if None in pieces:
                for place, (index, piece) in enumerate(zip(group, make(group), strict=True)):
                    if pieces[place] is None:
                        write_piece(_file(folder, index), *piece)
                        pieces[place] = piece
                show(group.stop / count)
            readings += [reading for _, reading in pieces]
    names = sorted({name for reading in readings for name in reading["notes"]})
    notes = {name: [reading["notes"].get(name) for reading in readings] for name in names}
    return {**total([set_up, *readings]), "notes": notes}


def read_case(entry: Entry | None, index: int) -> Arrays | None:
    """One case of a reference or sample phase, or None if it has no draws."""
    arrays = read_arrays(_file(entry.folder, index)) if entry else {}
    return arrays if "draws" in arrays else None


def drawn_by(entry: Entry) -> Iterator[np.ndarray | None]:
    """Each case's draws in turn."""
    for index in range(len(list(entry.folder.glob("*.npz")))):
        yield (read_case(entry, index) or {}).get("draws")


def _file(folder: Path, index: int) -> Path:
    return folder / f"{index:05}.npz"
