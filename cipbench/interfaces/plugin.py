"""What problems and methods have in common."""

import tomllib
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

from cipbench.support.process import relied_on

PRESETS = ("smoke", "cpu", "gpu", "paper")
Presets = Mapping[str, Mapping[str, Any]]


class Plugin:
    """A named, cacheable piece of a benchmark. The docstring's first line is its summary."""

    name: ClassVar[str]
    presets: ClassVar[Presets] = {}
    """Option values by preset, over those under `all`. The rest keep their defaults."""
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


def read_tuning(module: str) -> dict[str, Presets]:
    """From the `tuning.toml` beside a module's `__file__`: options by name and then by preset, as
    `method_presets` and `problem_presets` take them. A key may list several, with commas."""
    tuning: dict[str, Any] = {}
    for names, tables in tomllib.loads(Path(module).with_name("tuning.toml").read_text()).items():
        for name, (presets, values) in product(names.split(","), tables.items()):
            for preset in presets.split(","):
                tuning.setdefault(name.strip(), {}).setdefault(preset.strip(), {}).update(values)
    return tuning
