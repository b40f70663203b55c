"""Messages and progress bars, all on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG_INTERVAL = 15.0  # seconds between lines where there is no terminal to redraw
LONG_WAIT = 120.0


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def announce(work: str, seconds: float) -> None:
    """Warn of a long wait."""
    if seconds > LONG_WAIT:
        say(f"{work} will take about {duration(seconds)} on this device.")


@contextmanager
def progress(title: str, done: float = 0.0) -> Iterator[Callable[[float], None]]:
    """Show the time left. Yields a function to call with the share done, from 0 to 1."""
    if not sys.stderr.isatty():
        yield _logger(title, done)
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), refresh_per_second=2, transient=True) as bars:
        task = bars.add_task(escape(title), total=1.0, completed=done)  # type: ignore[arg-type]
        yield lambda share: bars.update(task, completed=share)


def _logger(title: str, first: float) -> Callable[[float], None]:
    say(title)
    started = logged = time.monotonic()

    def log(share: float) -> None:
        nonlocal logged
        now = time.monotonic()
        if now - logged >= LOG_INTERVAL and share > first:
            left = (now - started) * (1 - share) / (share - first)
            say(f"{title}: {share:.0%}, {duration(left)} left")
            logged = now

    return log
