"""Loops that numba compiles."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cipbench.support.files import checksum, digest


def kernel(**options: Any) -> Callable[[Any], Any]:
    """`numba.njit`, cached on disk while the modules in the function's folder are unchanged.

    numba builds constants and helpers from other files into the machine code, but watches only the
    function's own file.
    """

    def compiled(function: Any) -> Any:
        from numba import njit

        files = sorted(Path(function.__code__.co_filename).parent.glob("*.py"))
        function.__qualname__ += f"_{digest(list(map(checksum, files)))[:10]}"
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # no folder can be written, as in a read-only container
            return njit(**options)(function)

    return compiled
