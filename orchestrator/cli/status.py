"""`catsweep status`: shows each sweep's progress and failures."""

import click

from .common import explained, warn


@click.command()
@click.argument("storage")
@click.option("--sweep", metavar="NAME", help="Just this sweep, with all of its failures and runs in training.")
@click.option("--profile", metavar="NAME", help="Just this profile.")
def status(storage: str, sweep: str | None, profile: str | None) -> None:
    """Show each sweep's progress and failures, and the latest metrics of its runs in training."""
    with explained():
        from ...analysis.status import make_status

        made = make_status(storage, sweep, profile)
        warn(made.warnings)
        click.echo(made.text, nl=False)
