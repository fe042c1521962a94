"""`catsweep debug`: trains one run in this process."""

import click


@click.command()
def debug() -> None:
    raise NotImplementedError
