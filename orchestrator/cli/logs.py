"""`catsweep logs`: shows what a run printed."""

import sys

import click

from .common import explained, warn


@click.command()
@click.argument("storage")
@click.argument("run_id")
def logs(storage: str, run_id: str) -> None:
    """Show what a run printed, and its traceback if it failed.

    The start of an id is enough, and `status` shows the ids of runs that are training or have failed. The runs of a
    pack share their output.
    """
    with explained():
        from ...analysis.logs import for_terminal, read_output
        from ...analysis.text import printable

        output = read_output(storage, run_id)
        warn(output.warnings)
        for launch in output.launches:
            click.echo(f"== {printable(launch.heading)}", err=True)
            text = for_terminal(launch.text) if sys.stdout.isatty() else launch.text
            click.echo(text, nl=not text.endswith("\n"), color=True)
        for note in output.notes:
            click.echo(printable(note), err=True)
