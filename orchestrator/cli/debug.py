"""`catsweep debug`: trains one run in this process."""

import sys

import click

from .common import FAILED, explained, only_option, profile_option, require, set_option


@click.command()
@click.argument("file")
@click.option("--where", multiple=True, metavar="NAME=VALUE", help="A run with this value, as in lr=0.1. Repeatable.")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="The run's seed. By default, the sweep's first.")
@click.option("--storage", metavar="WHERE", help="Where to read the weights of `weights_of`, in place of the file's.")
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
    """Train one run, alone and in this process, where print and breakpoint() work. Nothing is stored.

    FILE is as for launch. The run is the first that matches. The exit status is 1 if it fails, and 2 for bad input.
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
