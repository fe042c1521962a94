"""`catsweep report`: prints or writes the tables of stored sweeps."""

import sys
from pathlib import Path
from typing import Any

import click

from .common import explained, warn


@click.command()
@click.argument("storages", metavar="STORAGE...", nargs=-1, required=True)
@click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "latex", "csv"]),
    help="By default, tables are drawn for a terminal, and are Markdown anywhere else.",
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Write every table in every format, the figures and a web page to this folder.",
)
@click.option(
    "--tensorboard", metavar="DIR", help="Write the stored curves and parameters to this folder, for TensorBoard."
)
@click.option("--sweep", "sweeps", multiple=True, metavar="NAME", help="Show only this sweep. Repeatable.")
@click.option("--profile", metavar="NAME", help="Show only this profile.")
@click.option("--list", "listing", is_flag=True, help="List the stored launches and their ids.")
@click.option(
    "--launch",
    "launches",
    multiple=True,
    metavar="ID",
    help="Show the launches whose id starts with ID, in place of the latest. Repeatable.",
)
@click.option("--combine", is_flag=True, help="Put all the chosen sweeps and launches in one table.")
@click.option("--tables", "file", metavar="FILE", help="Use the `tables`, `better` and `published` of this sweep file.")
@click.option("--table", metavar="NAME", help="Show only this table.")
@click.option("--metrics", multiple=True, metavar="A,B", help="The metrics to show.")
@click.option("--gap", multiple=True, metavar="ID,ALL", help="Show these two metrics and their difference.")
@click.option("--scatter", multiple=True, metavar="X,Y", help="Show these two metrics and their Pareto front.")
@click.option("--rows", multiple=True, metavar="A,B", help="The parameters that label the rows.")
@click.option("--columns", multiple=True, metavar="A,B", help="The parameters to spread across the columns.")
@click.option("--where", multiple=True, metavar="NAME=VALUE", help="Show only the runs with this value. Repeatable.")
@click.option(
    "--tune",
    multiple=True,
    metavar="KEY=VALUE",
    help="Show each cell at its best config, as in --tune over=lr,width --tune maximize=val_acc.",
)
@click.option("--mean-over", multiple=True, metavar="A,B", help="Average these axes, such as folds, within each seed.")
@click.option(
    "--select", multiple=True, metavar="WAY=METRIC", help="Use each run's best epoch, as in minimize=val_loss."
)
@click.option("--rank/--no-rank", default=None, help="Add each row's mean rank over the columns.")
@click.option("--average/--no-average", default=None, help="Add each row's mean over the columns.")
@click.option("--bold", type=click.Choice(["table", "column", "none"]), help="Where to look for the best mean.")
@click.option("--two-groups/--no-two-groups", default=None, help="Mark seeds that fall into two groups with †.")
@click.option("--baseline", metavar="VARIANT", help="Add the differences from this variant, paired by seed.")
@click.option("--per-seed", is_flag=True, default=None, help="Add each seed's values.")
@click.option(
    "--better",
    multiple=True,
    metavar="METRIC=WAY",
    help="Say whether higher or lower is better, as in loss=lower. Repeatable.",
)
@click.option("--metrics-in", type=click.Choice(["columns", "rows"]), help="Put the metrics across or down the side.")
@click.option(
    "--plot", type=click.Choice(["auto", "heatmap", "none"]), help="With --out, choose a heat map or no figure."
)
def report(
    storages: tuple[str, ...],
    form: str | None,
    out: Path | None,
    tensorboard: str | None,
    sweeps: tuple[str, ...],
    profile: str | None,
    listing: bool,
    launches: tuple[str, ...],
    combine: bool,
    file: str | None,
    **flags: Any,
) -> None:
    """Print the tables of stored sweeps, or make new ones.

    It trains nothing, and needs no sweep file, Ray, torch or network. A sweep that several storages hold gets one
    table, in which each run counts once. The options from --metrics on are the keys of a sweep file's `tables`.
    --metrics, --gap and --scatter make a new table, unless --table names one to change, and the others change each
    stored table.
    """
    if listing and (out or tensorboard):
        writer = "--out" if out else "--tensorboard"
        raise click.UsageError(f"--list prints the launches, and writes nothing. Leave out {writer}.")
    if tensorboard is not None and (not tensorboard or "://" in tensorboard):
        raise click.UsageError("--tensorboard needs a folder on this machine")
    is_board_alone = bool(tensorboard) and not (out or form)
    if is_board_alone and (combine or file or any(value not in (None, ()) for value in flags.values())):
        raise click.UsageError("--tensorboard writes whole sweeps. Flags for tables need --out or --format beside it.")
    if flags["plot"] and not out:
        raise click.UsageError("--plot needs --out DIR, where the figures go")
    with explained():
        from ...analysis.report import LaunchChoice, make_report, open_storages
        from ...analysis.results import damage_warnings
        from ...analysis.status import list_launches, runs_in_training
        from ...analysis.tables.formats import FORMATS
        from ...analysis.tables.terminal import for_stream
        from .table_flags import read_table_flags

        opened = open_storages(storages, histories=bool(out or tensorboard))
        choice = LaunchChoice(sweeps, profile, launches, combine)
        if listing:
            click.echo(list_launches(opened, choice), nl=False)
            warn(text for storage in opened for text in damage_warnings(storage))
            return
        if tensorboard:
            from ...analysis.board import fill_board

            click.echo(fill_board(Path(tensorboard).expanduser(), opened, choice), err=True)
        if is_board_alone:
            warn(text for storage in opened for text in damage_warnings(storage))
            return
        made = make_report(opened, *read_table_flags(opened, choice, file, flags))
        warnings = made.warnings
        if out or form in ("csv", "latex"):  # where nobody is reading the notes under the tables
            warnings = [*warnings, *(f"{table.title}: {text}" for table in made.tables for text in table.warnings)]
        if out is None:
            sys.stdout.writelines(FORMATS[form].parts(made.tables) if form else for_stream(made.tables, sys.stdout))
            sys.stdout.flush()
        else:
            from ...analysis.report.writing import write_report

            shown = {section.results.manifest.launch for section in made.sections}
            written = write_report(made, out, runs_in_training(opened, shown))
            warnings = [*warnings, *written.warnings]
            click.echo(written.text, err=True)
        warn(warnings)
