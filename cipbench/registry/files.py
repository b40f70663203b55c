"""Loads a plugin from a file, with the modules beside it as they are now."""

import importlib
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from cipbench.store.audit import RAN
from cipbench.store.origins import origin
from cipbench.store.source import drop_stale_caches, imported_files, runs_as_on_disk, with_imports
from cipbench.support.errors import InputError

_set_aside: dict[Path, dict[str, ModuleType]] = {}  # by the folder of each file that was loaded


def new_module(path: Path) -> ModuleType:
    spec = spec_from_file_location(f"cipbench_file_{path.stem}", path.resolve())
    if not (path.is_file() and spec and spec.loader):
        raise InputError(f"The plugin {path} is not a Python file.")
    return module_from_spec(spec)


def execute(module: ModuleType) -> None:
    path = Path(str(module.__file__))
    prefer(path.parent)
    importlib.invalidate_caches()
    RAN.pop(str(path), None)
    sys.modules.pop(module.__name__, None)
    while True:
        local = {f for f in with_imports([path])[0] if origin(f) == "user" and f.suffix == ".py"}
        drop_stale_caches(local)
        # One helper may hold values from another, so all of them are imported again.
        if all(map(runs_as_on_disk, local - {path})) or not _forget(local):
            break
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))


def prefer(folder: Path) -> None:
    """Let `import helper` find the one in this folder, and not another plugin's of that name."""
    if folder not in _set_aside and str(folder) not in sys.path:
        sys.path.append(str(folder))
    _set_aside.setdefault(folder, {})
    if len(_set_aside) == 1:
        return
    for name, file in imported_files().items():
        if origin(file) == "user":
            home = file.parents[: name.count(".") + (file.name == "__init__.py") + 1][-1]
            if home in _set_aside and home != folder and _holds(folder, name.partition(".")[0]):
                _set_aside[home][name] = sys.modules.pop(name)
    sys.modules.update(_set_aside[folder])
    _set_aside[folder] = {}
    places = [place for place, entry in enumerate(sys.path) if Path(entry) in _set_aside]
    if str(folder) in sys.path:
        sys.path.remove(str(folder))
    sys.path.insert(min(places, default=len(sys.path)), str(folder))


def _holds(folder: Path, name: str) -> bool:
    return (folder / f"{name}.py").is_file() or (folder / name / "__init__.py").is_file()


def _forget(files: set[Path]) -> bool:
    """Whether any of them had been imported."""
    names = [
        name for name, file in imported_files().items() if file in files and name != "__main__"
    ]
    for name in names:
        del sys.modules[name]
    return any([RAN.pop(str(file), None) for file in files]) or bool(names)  # noqa: C419
