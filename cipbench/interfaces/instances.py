"""Lets an object made in a script or notebook stand where a plugin class is expected."""

from typing import Any

from cipbench.errors import InputError
from cipbench.interfaces.method import Method
from cipbench.interfaces.plugin import PRESETS
from cipbench.interfaces.problem import Problem, ProblemOptions

SIZES = ProblemOptions.model_fields


def as_class(instance: Problem | Method) -> type:
    """A class whose objects start as copies of `instance`.

    It is defined inside this function, so nothing that it gives is served from the store: no file
    shows what the object holds.
    """
    cls: Any = type(instance)
    base: Any = Problem if isinstance(instance, Problem) else Method
    options = getattr(instance, "options", None)
    own = options.model_dump(exclude_unset=True) if isinstance(options, ProblemOptions) else {}

    class Copy(cls):  # type: ignore[misc]
        def __init__(self, *arguments: Any) -> None:
            self.__dict__ = vars(instance).copy()
            base.__init__(self, *arguments)
            if base is Problem and _physics(dict(self.options)) != _physics(
                dict(self.Options(**own))
            ):
                raise InputError(
                    f"Pass the class of '{cls.name}', not an object, to set its options."
                )

    if base is Problem:
        Copy.presets = {
            preset: {k: v for k, v in cls.presets.get(preset, {}).items() if k in SIZES} | own
            for preset in PRESETS
            if preset != "paper" or preset in cls.presets
        }
    return Copy


def _physics(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in SIZES}
