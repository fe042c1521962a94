"""`catsweep clean`: frees what no sweep needs."""

import click

from .common import explained, warn


@click.command()
@click.argument("storage")
@click.option("--sweep", metavar="NAME", help="List everything that only this sweep needs, including its results.")
@click.option("--yes", is_flag=True, help="Remove what is listed. This can't be undone.")
def clean(storage: str, sweep: str | None, yes: bool) -> None:
    """List or remove the files that no sweep's latest launch needs."""
    with explained():
        from ...analysis.cleaning import plan_cleaning
        from ...analysis.cleaning_text import cleaning_warnings, describe_cleaning, describe_freed

        cleaning = plan_cleaning(storage, sweep, to_remove=yes)
        warn(cleaning_warnings(cleaning))
        click.echo(describe_cleaning(cleaning, removes=yes), nl=False)
        if yes:
            cleaning.carry_out()
            click.echo(describe_freed(cleaning), nl=False)
