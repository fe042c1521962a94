"""What the commands share: options, exit statuses, and the reporting of errors."""

import logging
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import click

FAILED, BAD_INPUT = 1, 2

profile_option = click.option("--profile", metavar="NAME", help="The size to run at, such as quick or paper.")
only_option = click.option(
    "--only", multiple=True, metavar="SWEEP", help="Use only this sweep of a cluster file. Repeatable."
)
set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a key of every sweep, as in params.epochs=5 or 'grid.lr=[0.1, 1]'. VALUE is YAML. Repeatable.",
)


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM or SIGHUP, so that they stop a command as Ctrl-C does."""

    def __init__(self, number: int) -> None:
        self.number = number


def warn(warnings: Iterable[str]) -> None:
    """Logs warnings, which go to standard error unless a handler is set up."""
    for warning in warnings:
        logging.getLogger("catsweep").warning("warning: %s", warning)


def require(command: str, *libraries: str) -> None:
    """Exits unless these libraries are installed. An install for reports alone lacks them."""
    if missing := [name for name in libraries if not find_spec(name)]:
        click.echo(f"error: a {command} needs the full install, and this one lacks {', '.join(missing)}", err=True)
        sys.exit(BAD_INPUT)


@contextmanager
def explained() -> Iterator[None]:
    """Turns the errors that a user can fix into a message and an exit status."""
    try:
        from ...analysis import StorageError
        from ...search_spaces import InputError
        from ..executors.protocol import LaunchError

        try:
            yield
        except (InputError, StorageError, LaunchError) as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(FAILED if isinstance(error, LaunchError) else BAD_INPUT)
    except KeyboardInterrupt as interrupt:
        sys.exit(128 + (interrupt.number if isinstance(interrupt, Terminated) else signal.SIGINT))
