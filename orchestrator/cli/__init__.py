"""The `catsweep` command, with a module for each subcommand.

Those modules import their libraries when they run, so that `catsweep --help` answers at once.
"""

import atexit
import gc
import io
import sys
from typing import Any

import click

from ..streams import unbreakable_streams
from . import best, check, clean, debug, doctor, init, launch, listing, logs, report, schema, status

COMMANDS = [
    init.init,
    listing.list_,
    check.check,
    debug.debug,
    launch.launch,
    status.status,
    logs.logs,
    report.report,
    best.best,
    clean.clean,
    doctor.doctor,
    schema.schema,
]


class _Commands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        """Lists the commands in the order in which a study needs them."""
        return list(self.commands)

    def main(self, *arguments: Any, **options: Any) -> Any:
        """A command whose reader has gone ends as it would have, and with its own exit status."""
        with unbreakable_streams():
            return super().main(*arguments, **options)


@click.group(cls=_Commands, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="catsweep")
def main() -> None:
    """Train sweeps of small models in packs, and print their tables."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # tables hold ± and users' names, whatever the locale
    # A large sweep is millions of objects that stay alive, which the collector would walk again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # and several times more as Python exits
