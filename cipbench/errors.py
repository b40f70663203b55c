"""Errors that reach the user as one message."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The request cannot be met as it stands. The command line exits with 2."""


class RunError(RuntimeError):
    """A problem or method broke down while it ran. The command line exits with 1."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest valid one."""
    names = sorted(valid)
    if not names:
        return InputError(f"Unknown {kind} '{name}': there are none to choose from.")
    nearest = get_close_matches(name.lower(), names, n=1, cutoff=0.0)[0]
    return InputError(
        f"Unknown {kind} '{name}'. Did you mean '{nearest}'? Choose from: {', '.join(names)}."
    )


def require_choice(kind: str, name: str, valid: Iterable[str]) -> None:
    names = list(valid)
    if name not in names:
        raise unknown(kind, name, names)


def describe(error: BaseException) -> str:
    """One line for any exception. Our own errors need no type name."""
    ours = isinstance(error, InputError | RunError)
    return str(error) if ours else f"{type(error).__name__}: {error}"
