"""Whose a file is: cipbench's, an installed library's, or the user's own."""

import sys
import sysconfig
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Literal

CORE = Path(__file__).parent.parent
STANDARD = Path(sysconfig.get_path("stdlib"))
Origin = Literal["cipbench", "library", "user"]


@cache
def origin(file: str | Path) -> Origin:
    """`file` may also be a name such as `<stdin>`, for code that has none."""
    if str(file).startswith("<"):
        return "library" if str(file).startswith("<frozen") else "user"
    path = Path(file).absolute()
    if path.is_relative_to(CORE) or any(map(path.is_relative_to, _built_in())):
        return "cipbench"
    if path.is_relative_to(STANDARD) or {"site-packages", "dist-packages"} & set(path.parts):
        return "library"
    # `pip install --target` may fill any folder, and the user's own modules may lie beside.
    roots = (root for root in map(Path.absolute, map(Path, sys.path)) if root in path.parents)
    installed = any(path.relative_to(root).parts[0] in _installed_in(root) for root in roots)
    return "library" if installed else "user"


def defining_file(cls: type) -> Path | None:
    """None for a class that was typed at a prompt or in a notebook."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    # `type(name, bases, attributes)` credits the class to the module of its metaclass.
    real = file and cls.__module__ not in sys.stdlib_module_names and Path(file).is_file()
    return Path(str(file)).absolute() if real else None


def is_built_in(cls: type) -> bool:
    file = defining_file(cls)
    return file is not None and origin(file) == "cipbench" and "<locals>" not in cls.__qualname__


@cache
def _built_in() -> list[Path]:
    """The folders of the problems and methods that ship with cipbench."""
    from importlib.util import find_spec

    points = distribution("cipbench").entry_points.select(group="cipbench")
    specs = filter(None, (find_spec(point.module) for point in points))
    return [Path(folder) for spec in specs for folder in spec.submodule_search_locations or ()]


@cache
def _installed_in(folder: Path) -> frozenset[str]:
    lists = (file.read_text("utf-8").splitlines() for file in folder.glob("*.dist-info/RECORD"))
    return frozenset(line.partition(",")[0].partition("/")[0] for lines in lists for line in lines)
