"""Deep direct estimation (Adler and Öktem 2018)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cipbench import Method, hookimpl
from cipbench.learning import LearnedMethod

if TYPE_CHECKING:
    from cipbench.learning import Model


class Direct(LearnedMethod):
    """One network for the posterior mean and one for the variance; pixels drawn independently."""

    name = "direct"
    defaults = {
        "vector": {"examples": 2_000_000},
        "subspace": {"examples": 4_000_000},
        "residual": {"examples": 1_000_000},
    }

    def model_class(self) -> type[Model]:
        from cipbench_direct.model import DirectModel

        return DirectModel


@hookimpl
def cipbench_methods() -> list[type[Method]]:
    return [Direct]
