"""Errors that reach the user as one message."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from textwrap import shorten


class InputError(ValueError):
    """The request cannot be met as it stands. The command line exits with 2."""


class RunError(RuntimeError):
    """A problem or method broke down while it ran. The command line exits with 1."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest valid one."""
    names = sorted(valid)
    if not names:
        return InputError(f"Unknown {kind} '{name}': there are none to choose from.")
    nearest = get_close_matches(name.lower(), names[:5000], n=1, cutoff=0.0)[0]
    listed = shorten(", ".join(names), 600, placeholder=f" ... ({len(names)} in all)")
    return InputError(
        f"Unknown {kind} '{name}'. Did you mean '{nearest:.100}'? Choose from: {listed}."
    )


def require_choice(kind: str, name: str, valid: Iterable[str]) -> None:
    names = list(valid)
    if name not in names:
        raise unknown(kind, name, names)


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the imports of an optional part, so that their absence names the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs the package {error.name}, which is in the '{extra}' extra. "
            f"In a clone of cipbench: pip install '.[{extra}]'"
        ) from error


def describe(error: BaseException) -> str:
    """One line for any exception. Our own errors need no type name."""
    ours = isinstance(error, InputError | RunError)
    return str(error) if ours else f"{type(error).__name__}: {error}"


def located(error: BaseException) -> str:
    """With where a plugin's author should look: the deepest frame outside torch and NumPy."""
    if isinstance(error, InputError | RunError | SyntaxError):
        return describe(error)
    frames = traceback.extract_tb(error.__traceback__)
    frame = [f for f in frames if not {"torch", "numpy"} & set(Path(f.filename).parts)][-1]
    text = f"{describe(error)} ({Path(frame.filename).name}, line {frame.lineno})"
    if isinstance(error, ValueError) and "read-only" in text:
        return f"{text}. A problem's arrays are read-only: change a copy, or write `a = a ** 2`."
    return text
