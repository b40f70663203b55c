"""Lets an object made in a script or notebook stand where a plugin class is expected."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

from cipbench.interfaces.method import Method
from cipbench.interfaces.plugin import PRESETS
from cipbench.interfaces.problem import Problem, ProblemOptions
from cipbench.store.objects import attributes
from cipbench.support.errors import InputError

SIZES = ProblemOptions.model_fields


def as_class(instance: Problem | Method) -> type:
    """A class whose objects start as copies of `instance`. Its `given_attributes` are what the
    object holds, which tell its rows and its store entries from another object's."""
    cls: Any = type(instance)
    base: Any = Problem if isinstance(instance, Problem) else Method
    options = getattr(instance, "options", None)
    own = options.model_dump(exclude_unset=True) if isinstance(options, ProblemOptions) else {}

    class Copy(cls):  # type: ignore[misc]
        given_attributes = {k: v for k, v in attributes(instance).items() if k != "options"}

        def __init__(self, *arguments: Any) -> None:
            # `fit` trains a network in place, and must not hand it on to the next seed.
            self.__dict__ = _copied(instance, self) if base is Method else vars(instance).copy()
            base.__init__(self, *arguments)
            if base is Problem and _physics(dict(self.options)) != _physics(
                dict(self.Options(**own))
            ):
                raise InputError(
                    f"Pass the class of '{cls.name}', not an object, to set its options."
                )

    Copy.torch_settings = cls.torch_settings | Copy.torch_settings
    if base is Problem:
        Copy.presets = {
            preset: {
                k: v
                for one in ("all", preset)
                for k, v in cls.presets.get(one, {}).items()
                if k in SIZES
            }
            | own
            for preset in PRESETS
            if preset != "paper" or preset in cls.presets
        }
    return Copy


def _copied(instance: object, twin: object) -> dict[str, Any]:
    copies, state = {id(instance): twin}, vars(instance).copy()
    for name, value in state.items():
        with suppress(TypeError, RuntimeError):  # a lock or an open file, which they share
            state[name] = deepcopy(value, copies)
    return state


def _physics(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in SIZES}
