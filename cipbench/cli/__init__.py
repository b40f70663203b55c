"""The command line. Each command is a thin call into a public function."""

import errno
import sys

import typer

import cipbench
from cipbench.cli import applying, authoring, results, running
from cipbench.errors import InputError, RunError
from cipbench.progress import say

app = typer.Typer(
    help=cipbench.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (running, applying, results, authoring):
    app.add_typer(commands.app)


def main() -> None:
    try:
        app(prog_name="cipbench")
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
