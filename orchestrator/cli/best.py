"""`catsweep best`: prints the winning config as a sweep file."""

import sys

import click

from .common import FAILED, explained, warn


@click.command()
@click.argument("storage")
@click.option("--sweep", metavar="NAME", help="The sweep, if the storage has several.")
@click.option("--profile", metavar="NAME", help="The profile. The default is the one launched last.")
@click.option("--variant", metavar="NAME", help="Choose only within this variant.")
@click.option(
    "--where", multiple=True, metavar="NAME=VALUE", help="Choose only among configs with this value. Repeatable."
)
@click.option(
    "--maximize",
    multiple=True,
    metavar="METRIC",
    help="A grid needs this or --minimize. For a search, they replace its objectives.",
)
@click.option("--minimize", multiple=True, metavar="METRIC", help="The same, for a metric that should be low.")
def best(
    storage: str,
    sweep: str | None,
    profile: str | None,
    variant: str | None,
    where: tuple[str, ...],
    maximize: tuple[str, ...],
    minimize: tuple[str, ...],
) -> None:
    """Print the winning config as a sweep file that can be launched.

    A config can win only if all of its seeds are done and, in a search with `confirm`, it was confirmed. Several
    objectives give their Pareto front. The exit status is 1 if no config qualifies.
    """
    with explained():
        from ...analysis.best import NoWinner, find_best
        from ...analysis.store import Objective
        from ...search_spaces.rules import test_metric_warnings
        from .table_flags import read_where

        wanted = read_where(where) | ({} if variant is None else {"variant": variant})
        objectives = tuple(Objective(metric=m, maximize=m in maximize) for m in dict.fromkeys(maximize + minimize))
        if both := sorted(set(maximize) & set(minimize)):
            raise click.UsageError(f"{both[0]} can't be both maximized and minimized")
        try:
            found = find_best(storage, sweep, profile, objectives, wanted)
        except NoWinner as error:
            click.echo(error, err=True)
            sys.exit(FAILED)
        warn(found.warnings)
        for objective in objectives:
            warn(test_metric_warnings(objective.metric, found.reported, "this"))
        click.echo(found.text, nl=False)
