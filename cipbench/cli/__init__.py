"""The command line. Each command is a thin call into a public function."""

import errno
import signal
import sys

import typer

import cipbench
from cipbench.cli import applying, authoring, results, running
from cipbench.support.errors import InputError, RunError
from cipbench.support.progress import say

app = typer.Typer(
    help=cipbench.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (running, applying, results, authoring):
    app.add_typer(commands.app)


class Terminated(BaseException):
    """SIGTERM, as a batch system sends it. As an exception, it lets unfinished files be removed."""


def _terminate(*_: object) -> None:
    raise Terminated


def main() -> None:
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        app(prog_name="cipbench")
    except Terminated:
        sys.exit(128 + signal.SIGTERM)
    except (InputError, RunError) as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except MemoryError as error:
        say(f"Error: out of memory. {error}")
        sys.exit(1)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = " The disk is full. What was stored is intact: free some space and run again."
        say(f"Error: {error}.{advice if full else ''}")
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, before)
