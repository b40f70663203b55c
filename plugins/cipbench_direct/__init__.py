"""Deep direct estimation (Adler and Öktem 2018)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cipbench import Method, hookimpl
from cipbench.learning.method import LearnedMethod
from cipbench.learning.options import SMOKE, NetworkOptions

if TYPE_CHECKING:
    from cipbench.learning.model import Model


class Direct(LearnedMethod):
    """One network for the posterior mean and one for the variance; pixels drawn independently."""

    name = "direct"
    FitOptions = NetworkOptions
    presets = {"smoke": SMOKE, "gpu": {"effort": 8}}

    def model_class(self) -> type[Model]:
        from cipbench_direct.model import DirectModel

        return DirectModel


@hookimpl
def cipbench_methods() -> list[type[Method]]:
    return [Direct]
