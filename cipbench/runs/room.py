"""Refuses work that cannot fit on the disk or in memory, before any of it is done."""

from __future__ import annotations

import math
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from cipbench.support.errors import InputError

if TYPE_CHECKING:
    from cipbench.interfaces.problem import Problem

WORKING_COPIES = 6  # of a case's float32 draws, as two in float64 are made to score them


def pair_bytes(problem: Problem, count: int) -> int:
    measured = math.prod(problem.y_shape) * (2 if problem.noise else 1)
    return 4 * count * (math.prod(problem.x.shape) + measured)


def draw_bytes(problem: Problem, count: int) -> int:
    return 4 * count * math.prod(problem.x.shape)


def free_on_disk(path: Path) -> int:
    return shutil.disk_usage(next(p for p in (path, *path.absolute().parents) if p.exists())).free


def free_memory() -> int:
    return int(psutil.virtual_memory().available)


def require_disk(what: str, needed: int, path: Path, remedy: str) -> None:
    _require(what, needed, free_on_disk(path), f"on the disk of {path}", remedy)


def require_memory(what: str, needed: int, remedy: str) -> None:
    _require(what, needed, free_memory(), "of memory", remedy)


def _require(what: str, needed: int, free: int, where: str, remedy: str) -> None:
    if needed > free:
        raise InputError(
            f"{what} need {_size(needed)} {where}, and {_size(free)} is free. {remedy}"
        )


def _size(count: int) -> str:
    unit, size = ("TB", 1e12) if count >= 1e12 else ("GB", 1e9) if count >= 1e9 else ("MB", 1e6)
    return f"{count / size:.3g} {unit}"
