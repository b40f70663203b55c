"""Gathers the wheels that a node without a network lacks: `wheelhouse.py FOLDER 3.12 [x86_64]`.

The versions are those of the environment that runs this.
"""

import re
import subprocess
import sys
import zipfile
from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

WANTED = ("cipbench[sbi]", "hatchling", "editables", "hypothesis", "pytest", "pytest-benchmark")
# A GPU node's image has these, and all that they need.
USUAL = ("torch", "numpy", "scipy", "matplotlib", "numba", "scikit-learn", "tensorboard")
ANYWAY = ("typing-extensions",)  # which pydantic wants newer than torch does
SOURCE_ONLY = ("cgen", "codepy", "nflows")
PIP = [sys.executable, "-m", "pip", "--quiet"]


def needs(requirements: Iterable[str], python: str) -> set[str]:
    """The packages that these bring with them on that Python."""
    found, waiting = set(), [Requirement(text) for text in requirements]
    while waiting:
        wanted = waiting.pop()
        if (name := canonicalize_name(wanted.name)) in found:
            continue
        found.add(name)
        try:
            own = map(Requirement, distribution(name).requires or ())
        except PackageNotFoundError:  # needed on that Python only
            continue
        place = {"python_version": python, "python_full_version": f"{python}.0"}
        for one in own:
            settings = (place | {"extra": extra} for extra in ("", *wanted.extras))
            if not one.marker or any(map(one.marker.evaluate, settings)):
                waiting.append(one)
    return set(found)


def pinned(name: str) -> str:
    try:
        return f"{name}=={version(name)}"
    except PackageNotFoundError:
        return name


def slim_devito(wheel: Path) -> None:
    """Nearly all of it is examples. Its upper limits would also have pip replace the node's own
    NumPy and SymPy, which the physics tests of `make gpu` check instead."""
    with zipfile.ZipFile(wheel) as full:
        kept = {
            name: full.read(name)
            for name in full.namelist()
            if name.startswith("devito") and not name.endswith("/RECORD")
        }
    [metadata] = (name for name in kept if name.endswith(".dist-info/METADATA"))
    lines = re.compile(rb"(?m)^Requires-Dist: [^;\n]*")
    kept[metadata] = lines.sub(
        lambda m: re.sub(rb"<=?[\w.]+,?|,<=?[\w.]+", b"", m[0]), kept[metadata]
    )
    record = metadata.replace("METADATA", "RECORD")
    kept[record] = "".join(f"{name},,\n" for name in [*kept, record]).encode()
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as slim:
        for name, content in kept.items():
            slim.writestr(name, content)


def gather(folder: Path, python: str, machine: str = "x86_64") -> None:
    names = needs(WANTED, python) - needs(USUAL, python) - {"cipbench", "pip"} | set(ANYWAY)
    tags = ["manylinux1", "manylinux2014", *(f"manylinux_2_{glibc}" for glibc in range(5, 29))]
    target = [f"--python-version={python}", *(f"--platform={tag}_{machine}" for tag in tags)]
    with TemporaryDirectory() as new:
        built, fetched = (
            sorted(map(pinned, part)) for part in (SOURCE_ONLY, names - {*SOURCE_ONLY})
        )
        subprocess.run([*PIP, "download", "--no-deps", "-d", new, *target, *fetched], check=True)
        subprocess.run([*PIP, "wheel", "--no-deps", "-w", new, *built], check=True)
        slim_devito(next(Path(new).glob("devito-*.whl")))
        folder.mkdir(parents=True, exist_ok=True)
        wheels = {file.name: file.read_bytes() for file in Path(new).iterdir()}
    for name, content in wheels.items():
        (folder / name).write_bytes(content)
    size = sum(map(len, wheels.values())) / 1e6
    print(f"Wrote {len(wheels)} wheels for Python {python} to {folder}: {size:.1f} MB.")


if __name__ == "__main__":
    gather(Path(sys.argv[1]), *sys.argv[2:])
