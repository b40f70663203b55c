"""Finds the problems and methods that installed packages register."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points
from typing import Any

import pluggy

from cipbench.errors import InputError, describe, unknown
from cipbench.interfaces.method import Method
from cipbench.interfaces.problem import Problem

hookspec = pluggy.HookspecMarker("cipbench")
hookimpl = pluggy.HookimplMarker("cipbench")


class Hooks:
    """A plugin is a module that implements either hook, named by a `cipbench` entry point."""

    @hookspec
    def cipbench_problems(self) -> Iterable[type[Problem]]:  # type: ignore[empty-body]
        """The problem classes that this plugin adds."""

    @hookspec
    def cipbench_methods(self) -> Iterable[type[Method]]:  # type: ignore[empty-body]
        """The method classes that this plugin adds."""


class Registry:
    """Problems and methods by name, and the reason for each plugin that failed to load."""

    def __init__(self) -> None:
        self.problems: dict[str, type[Problem]] = {}
        self.methods: dict[str, type[Method]] = {}
        self.broken: dict[str, str] = {}
        # Built-in plugins go first, so that no other package can take over their names.
        points = entry_points(group="cipbench")
        for point in sorted(
            points, key=lambda p: (getattr(p.dist, "name", "") != "cipbench", p.name)
        ):
            try:
                self.add(point.load())
            except (Exception, SystemExit) as error:
                self.broken[point.name] = describe(error)

    def add(self, plugin: object) -> None:
        # A manager for each plugin, so that one that raises takes no other with it.
        manager = pluggy.PluginManager("cipbench")
        manager.add_hookspecs(Hooks)
        manager.register(plugin)
        manager.check_pending()
        problems = _named(manager.hook.cipbench_problems(), Problem, self.problems)
        methods = _named(manager.hook.cipbench_methods(), Method, self.methods)
        self.problems |= problems
        self.methods |= methods

    def problem(self, problem: str | type[Problem]) -> type[Problem]:
        return self._find("problem", problem, self.problems)

    def method(self, method: str | type[Method]) -> type[Method]:
        return self._find("method", method, self.methods)

    def _find(self, kind: str, name: str | type, table: dict[str, Any]) -> Any:
        if not isinstance(name, str):
            return name
        if name in table:
            return table[name]
        if name in self.broken:
            raise InputError(f"The plugin '{name}' failed to load: {self.broken[name]}")
        failures = "".join(f" Plugin '{n}' failed to load: {why}" for n, why in self.broken.items())
        raise InputError(f"{unknown(kind, name, table)}{failures}")


def _named(results: list[Iterable[Any]], base: type, taken: dict[str, Any]) -> dict[str, Any]:
    found = {}
    for cls in (cls for result in results for cls in result):
        if not (isinstance(cls, type) and issubclass(cls, base) and hasattr(cls, "name")):
            raise InputError(f"{cls!r} is not a subclass of {base.__name__} with a `name`.")
        if missing := getattr(cls, "__abstractmethods__", None):
            raise InputError(f"'{cls.name}' does not define {', '.join(sorted(missing))}.")
        if cls.name in taken:
            raise InputError(f"The name '{cls.name}' is taken by {taken[cls.name].__module__}.")
        found[cls.name] = cls
    return found


@cache
def registry() -> Registry:
    return Registry()
