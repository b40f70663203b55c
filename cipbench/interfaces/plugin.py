"""What problems and methods have in common."""

from collections.abc import Mapping
from typing import Any, ClassVar

from cipbench.process import relied_on

PRESETS = ("smoke", "cpu", "gpu", "paper")
Presets = Mapping[str, Mapping[str, Any]]


class Plugin:
    """A named, cacheable piece of a benchmark. The docstring's first line is its summary."""

    name: ClassVar[str]
    presets: ClassVar[Presets] = {}
    """Option values by preset. Whatever a preset leaves out keeps its default."""
    depends_on: ClassVar[tuple[str, ...]] = ()
    """Distributions whose version decides the results, besides those that the plugin imports."""
    torch_settings: ClassVar[Mapping[str, Any]] = {}
    """The default dtype, device and grad mode under which the class was defined, and so runs."""

    def __init_subclass__(cls) -> None:
        cls.torch_settings = relied_on()

    def files(self) -> list[str]:
        """Files or folders whose content decides the results, and that are not found otherwise:
        outside the plugin's package, named by no option, and opened by compiled code."""
        return []

    @classmethod
    def summary(cls) -> str:
        return (cls.__doc__ or "").strip().partition("\n")[0]
