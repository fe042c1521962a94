"""`catsweep list`: shows the shipped sweeps, or a trainable's parameters and metrics."""

import click

from .common import explained


@click.command("list")
@click.argument("name", required=False)
def list_(name: str | None) -> None:
    """Show the shipped sweeps, and each trainable's parameters and metrics.

    With NAME, just that trainable, such as catlpn or model.py:Model, or that of a sweep.
    """
    with explained():
        from .catalogue import describe

        click.echo(describe(name), nl=False)
