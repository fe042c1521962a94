"""`catsweep clean`: frees what no sweep needs."""

import click


@click.command()
def clean() -> None:
    raise NotImplementedError
