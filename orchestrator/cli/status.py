"""`catsweep status`: shows each sweep's progress and failures."""

import click

from .common import explained, warn


@click.command()
@click.argument("storage")
@click.option("--sweep", metavar="NAME", help="Show only this sweep, with all of its failures and runs in training.")
@click.option("--profile", metavar="NAME", help="Show only this profile.")
def status(storage: str, sweep: str | None, profile: str | None) -> None:
    """Show each sweep's progress, latest metrics and failures.

    It works during a launch, from any machine that can read the storage. The exit status is 0 even if runs failed.
    """
    with explained():
        from ...analysis.status import make_status

        made = make_status(storage, sweep, profile)
        warn(made.warnings)
        click.echo(made.text, nl=False)
