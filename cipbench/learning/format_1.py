"""Opens the learned fits in model folders of format 1, which had other names and fewer options."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor

PREFIXES = {"x_code": "x", "y_code": "y", "centre": "mean_network"}


def upgraded(
    old: dict[str, Tensor], options: dict[str, Any], folder: Path
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The weights and the options as they are saved now. The weights tell the architecture."""
    state = {}
    for name, weight in old.items():
        first, dot, rest = name.partition(".")
        state[PREFIXES.get(first, f"model.{first}") + dot + rest] = weight
    if (teacher := folder / "teacher.json").exists():  # the options that a student inherited
        inherited = json.loads(teacher.read_bytes())
        options = options | {"mean_network": inherited.pop("centre"), **inherited}
    is_field = state["x.mean"].ndim == 3 and "x.basis" not in state
    marks = {"x.basis": "subspace", "x.guide": "residual"}
    return state, options | {
        "representation": next((marks[name] for name in marks if name in state), "standard"),
        "network": "unet" if is_field else "dense",
        "mean_network": options.get("mean_network") if "mean_network.new_scale" in state else 0.0,
        "spread_bands": len(state.get("mean_network.new_scale", ())),
        "mask_layers": 4 * any(name.endswith(".pattern") for name in state),
    }
