"""`catsweep list`: shows the shipped sweeps, or a trainable's parameters and metrics."""

import click

from .common import explained


@click.command("list")
@click.argument("name", required=False)
def list_(name: str | None) -> None:
    """Show the shipped sweeps, and each model's parameters and metrics.

    With NAME, it shows only that trainable. NAME may be `catlpn`, `model.py:Model` or a sweep file. For a command, it
    lists the files that count toward run ids.
    """
    with explained():
        from .catalogue import describe

        click.echo(describe(name), nl=False)
