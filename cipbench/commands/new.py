import keyword
import re
from pathlib import Path
from string import Template

from cipbench.commands.outputs import require_writable
from cipbench.registry import registry
from cipbench.support.errors import InputError, require_choice
from cipbench.support.files import atomic

TEMPLATES = Path(__file__).parent.parent / "templates"
KINDS = ("method", "problem")


def new(kind: str, name: str, parent: str | Path = ".") -> Path:
    """Write an installable package with a small working method or problem, as `parent/name`."""
    require_choice("kind", kind, KINDS)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]{0,39}([-_][A-Za-z0-9]{1,20}){0,4}", name):
        raise InputError(f"A name is words of letters and digits joined by - or _, not {name!r}.")
    if name in getattr(registry(), f"{kind}s") or name in KINDS:
        raise InputError(f"The name '{name}' is taken. Choose another.")
    folder = Path(parent, name)
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} already exists. Choose another name, or move it away.")
    require_writable(folder / "pyproject.toml")
    title = re.sub("[-_]", "", name.title())
    # The suffix keeps the module from hiding, or being hidden by, another of that name.
    module = f"{name.lower().replace('-', '_')}_{kind}"
    values = {
        "kind": kind,
        "name": name,
        "module": module,
        "Class": title + kind.title() * keyword.iskeyword(title),
        "other": KINDS[kind == "method"],
    }
    files = {
        f"{kind}.py": f"{module}.py",
        "test.py": f"test_{module}.py",
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
    }
    for template, target in files.items():
        text = Template((TEMPLATES / f"{template}.in").read_text("utf-8")).substitute(values)
        with atomic(folder / target) as file:
            file.write(text.encode())
    return folder
