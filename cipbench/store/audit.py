"""Notes the code that this process runs and the files that it opens, by an audit hook (PEP 578).

A file on disk need not be the code that runs: it may have been edited since it was imported, or
Python may have taken bytecode that it cached before an edit.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

STARTED = time.time_ns()
RAN: dict[str, CodeType] = {}
"""The code that each file was last run as, by its absolute path."""
Listener = Callable[[str, str], None]
"""Takes `run`, `read` or `write`, and a path."""
_listeners: list[Listener] = []
_busy = threading.local()


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Only the innermost listener hears, and it does not hear itself."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "exec":
        code = arguments[0]
        if (
            isinstance(code, CodeType)
            and code.co_name == "<module>"
            and code.co_filename[:1] != "<"
            and _is_whole_file(code, sys._getframe().f_back)
        ):
            RAN[os.path.abspath(code.co_filename)] = code  # noqa: PTH100
            _tell("run", code.co_filename)
    elif event == "open" and not isinstance(arguments[0], int):
        _tell("write" if arguments[2] & (os.O_WRONLY | os.O_RDWR) else "read", arguments[0])


def _is_whole_file(code: CodeType, caller: FrameType | None) -> bool:
    """Libraries such as numba run fragments under the name of the file that they stem from."""
    if not caller or caller.f_code.co_filename.startswith(("<frozen", __file__)):
        return True
    if os.path.abspath(code.co_filename) not in RAN:  # noqa: PTH100
        return True
    try:
        return compile(Path(code.co_filename).read_bytes(), "", "exec", dont_inherit=True) == code
    except (OSError, SyntaxError, ValueError):
        return False


def _tell(action: str, path: Any) -> None:
    if _listeners and not getattr(_busy, "now", False):
        _busy.now = True
        try:
            _listeners[-1](action, os.fsdecode(path))
        finally:
            _busy.now = False


def _start() -> None:
    frame: Any = sys._getframe()
    while frame:  # the modules that are importing this one
        _hear("exec", (frame.f_code,))
        frame = frame.f_back
    sys.addaudithook(_hear)


_start()
