"""`catsweep debug`: trains one run in this process."""

import sys

import click

from .common import FAILED, explained, only_option, profile_option, require, set_option


@click.command()
@click.argument("file")
@click.option(
    "--where",
    multiple=True,
    metavar="NAME=VALUE",
    help="Choose a run with this value, as in lr=0.1. In a search, this sets the value. Repeatable.",
)
@click.option("--seed", type=click.IntRange(0), metavar="N", help="The run's seed. The default is the sweep's first.")
@click.option("--storage", metavar="WHERE", help="The storage that holds the weights for `weights_of`.")
@profile_option
@only_option
@set_option
def debug(
    file: str,
    where: tuple[str, ...],
    seed: int | None,
    storage: str | None,
    profile: str | None,
    only: tuple[str, ...],
    overrides: tuple[str, ...],
) -> None:
    """Train one run in this process, where print and breakpoint() work.

    It trains the first run that matches in a plain loop, and then calls the sweep's scores on it. FILE is as for
    `launch`, and nothing is stored. The exit status is 1 if the run fails, and 2 for bad input.
    """
    require("debug", "torch")
    with explained():
        from ...search_spaces.cluster import read_request
        from ..lookup import find
        from .debug_run import debug_run
        from .table_flags import read_where

        request = read_request(file, find, storage=storage, profile=profile, only=only, overrides=overrides)
        is_done = debug_run(request, read_where(where), seed)
    sys.exit(0 if is_done else FAILED)
