"""`catsweep logs`: shows what a run printed."""

import click


@click.command()
def logs() -> None:
    raise NotImplementedError
