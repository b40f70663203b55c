"""Pieces of unfinished work, from which a killed run goes on."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from cipbench.interfaces.meter import Meter
from cipbench.support.errors import describe
from cipbench.support.files import Arrays, read_arrays, write_arrays
from cipbench.support.progress import say


def write_piece(path: Path, arrays: Arrays, reading: dict[str, Any]) -> None:
    """Store arrays with the meter's reading of what they cost."""
    write_arrays(path, {**arrays, "meter": np.array(json.dumps(reading))})


def read_piece(path: Path) -> tuple[Arrays, dict[str, Any]] | None:
    """What `write_piece` stored, or None if it is absent or fails the archive's checksums."""
    if not path.exists():
        return None
    try:
        arrays = read_arrays(path)
        return arrays, json.loads(str(arrays.pop("meter")))
    except Exception as error:  # a damaged archive can fail in zipfile, NumPy or json
        say(f"{path} is damaged ({describe(error)}). That part is made again.")
        return None


class Checkpoint:
    """The state of a fit in progress. Loading it also restores the time and counts so far."""

    def __init__(self, folder: Path, meter: Meter) -> None:
        self._folder, self._meter = folder, meter

    def save(self, arrays: Arrays, stage: str = "") -> None:
        write_piece(self._folder / f"checkpoint{stage}.npz", arrays, self._meter.read())

    def load(self, stage: str = "") -> Arrays | None:
        piece = read_piece(self._folder / f"checkpoint{stage}.npz")
        if piece is None:
            return None
        self._meter.reset(piece[1])
        return piece[0]
