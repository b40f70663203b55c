"""What problems and methods have in common."""

import time
from collections.abc import Mapping
from typing import Any, ClassVar

PRESETS = ("smoke", "cpu", "gpu", "paper")
Presets = Mapping[str, Mapping[str, Any]]


class Plugin:
    """A named, cacheable piece of a benchmark. The docstring's first line is its summary."""

    name: ClassVar[str]
    presets: ClassVar[Presets] = {}
    """Option values by preset. Whatever a preset leaves out keeps its default."""
    depends_on: ClassVar[tuple[str, ...]] = ()
    """Installed distributions whose version decides the results, besides NumPy and torch."""
    defined_at: ClassVar[float]

    def __init_subclass__(cls) -> None:
        # A file saved after this moment is no longer the code that runs.
        cls.defined_at = time.time()

    def files(self) -> list[str]:
        """Files or folders outside the plugin's package whose content decides the results."""
        return []

    @classmethod
    def summary(cls) -> str:
        return (cls.__doc__ or "").strip().partition("\n")[0]
