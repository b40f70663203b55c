"""Loops that numba compiles."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cipbench.store.source import package_digest


def kernel(**options: Any) -> Callable[[Any], Any]:
    """`numba.njit`, cached on disk for as long as the function's whole package is unchanged.

    numba builds constants and helpers from other files into the machine code, but watches only the
    function's own file.
    """

    def compiled(function: Any) -> Any:
        from numba import njit

        function.__qualname__ += f"_{package_digest(Path(function.__code__.co_filename))[:10]}"
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # no folder can be written, as in a read-only container
            return njit(**options)(function)

    return compiled
