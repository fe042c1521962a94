"""The `catsweep` command."""

import gc
import io
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

import click

FAILED, BAD_INPUT = 1, 2


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="catsweep")
def main() -> None:
    """Train sweeps of small models in packs, and print their tables."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # tables hold ± and users' names, whatever the locale
    # A large sweep is millions of objects that stay alive, which the collector would walk again and again.
    gc.set_threshold(100_000)


_profile = click.option("--profile", metavar="NAME", help="The size to run at, such as quick or paper.")
_only = click.option("--only", multiple=True, metavar="SWEEP", help="Just this sweep of a cluster file. Repeatable.")
_set = click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="As in params.epochs=5. Repeatable.")


@main.command()
@click.argument("folder", default=".", type=click.Path(path_type=Path))
def init(folder: Path) -> None:
    """Write a small model, a sweep and a cluster file to start from, here or in FOLDER. Nothing is overwritten."""
    with _explained():
        from .starting import write_starter

        names = write_starter(folder)
        sweep, cluster = (shlex.quote(str(folder / name)) for name in ("sweep.yaml", "cluster.yaml"))
        click.echo(f"wrote {', '.join(names)} in {folder.absolute()}. Next:")
        click.echo(f"  catsweep check {sweep}\n  catsweep launch {cluster}")


@main.command("list")
@click.argument("name", required=False)
def list_(name: str | None) -> None:
    """Show the shipped sweeps, and each trainable's parameters and metrics.

    With NAME, just that trainable, such as catlpn or model.py:Model, or that of a sweep.
    """
    with _explained():
        from .listing import listing

        click.echo(listing(name), nl=False)


@main.command()
def schema() -> None:
    """Print the JSON Schema of sweep and cluster files, for editors."""
    from .starting import schema_text

    click.echo(schema_text(), nl=False)


@main.command()
@click.argument("file")
@_profile
@_only
@_set
@click.option("--steps", type=click.IntRange(1), default=20, show_default=True, help="How many steps to compare.")
def check(file: str, profile: str | None, only: tuple[str, ...], overrides: tuple[str, ...], steps: int) -> None:
    """Train a few steps alone and in a pack, and report whether they agree, and the speed-up.

    FILE is as for launch. Nothing is stored, and Ray doesn't start.

    The exit status is 1 if they disagree, the model raises or a metric is missing, and 2 for bad input.
    """
    _require("check", "torch")
    faults = 0
    with _explained():
        from .checking import check

        for line in check(file, profile, only, overrides, steps):
            click.echo(line.text)
            faults += line.is_fault
    sys.exit(FAILED if faults else 0)


@main.command()
@click.argument("file")
@click.option("--storage", metavar="WHERE", help="A folder or an s3:// URI, in place of the file's `storage`.")
@_profile
@_only
@_set
@click.option("--dry-run", is_flag=True, help="Show the runs wanted, those stored, and their groups. Change nothing.")
@click.option("--rerun", is_flag=True, help="Train stored runs again.")
@click.option("--time-limit", metavar="TIME", help="Stop after this long, such as 4h or 1h30m, ready to resume.")
def launch(
    file: str,
    storage: str | None,
    profile: str | None,
    only: tuple[str, ...],
    overrides: tuple[str, ...],
    dry_run: bool,
    rerun: bool,
    time_limit: str | None,
) -> None:
    """Train what is missing, then print the tables.

    FILE is a cluster file, a sweep file, or the name of a shipped sweep such as catlpn/ablation.

    The exit status is 0 if every run ended or the time is up, 1 if some failed, 2 for bad input, 130 after Ctrl-C.
    """
    signal.signal(signal.SIGTERM, _terminate)
    _require("launch", "ray", "torch", "optuna", "rich", "threadpoolctl")
    with _explained():
        from ..api import launch

        outcome = launch(
            file,
            storage=storage,
            profile=profile,
            only=only,
            overrides=overrides,
            dry_run=dry_run,
            rerun=rerun,
            time_limit=time_limit,
        )
    sys.exit(FAILED if outcome.failed else 0)


@main.command()
@click.argument("storage")
@click.option("--sweep", metavar="NAME", help="Just this sweep, with every one of its failures.")
@click.option("--profile", metavar="NAME", help="Just this profile.")
def status(storage: str, sweep: str | None, profile: str | None) -> None:
    """Show each sweep's progress and failures, also while a launch runs."""
    with _explained():
        from ...analysis.status import make_status

        made = make_status(storage, sweep, profile)
        for warning in made.warnings:
            click.echo(f"warning: {warning}", err=True)
        click.echo(made.text, nl=False)


@main.command()
@click.argument("storages", metavar="STORAGE...", nargs=-1, required=True)
@click.option(
    "--format", "form", type=click.Choice(["markdown", "latex", "csv"]), default="markdown", show_default=True
)
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="Write every format, figures and a page.")
@click.option("--sweep", "sweeps", multiple=True, metavar="NAME", help="Just this sweep. Repeatable.")
@click.option("--profile", metavar="NAME", help="Just this profile.")
@click.option("--list", "listing", is_flag=True, help="List the stored launches, in place of tables.")
@click.option("--launch", "launches", multiple=True, metavar="ID", help="This launch, not the latest. Repeatable.")
@click.option("--combine", is_flag=True, help="Put all the chosen sweeps and launches in one table.")
@click.option("--tables", "file", metavar="FILE", help="The tables of this sweep file, in place of those launched.")
@click.option("--table", metavar="NAME", help="Just this table.")
@click.option("--metrics", multiple=True, metavar="A,B", help="A new table of these, or a change to --table.")
@click.option("--gap", multiple=True, metavar="ID,ALL", help="Likewise: these two metrics, and the gap between them.")
@click.option("--rows", multiple=True, metavar="A,B", help="Parameters, or variant, to label the rows.")
@click.option("--columns", multiple=True, metavar="A,B", help="Parameters, or variant, to spread across the columns.")
@click.option("--where", multiple=True, metavar="NAME=VALUE", help="Just these runs, such as beta=1e-3. Repeatable.")
@click.option("--baseline", metavar="VARIANT", help="Add the differences from this variant, paired by seed.")
@click.option("--per-seed", is_flag=True, default=None, help="Add each seed's values.")
@click.option("--better", multiple=True, metavar="METRIC=WAY", help="Whether higher or lower is best. Repeatable.")
@click.option("--metrics-in", type=click.Choice(["columns", "rows"]), help="Where the metrics go.")
@click.option("--plot", type=click.Choice(["auto", "heatmap", "none"]), help="With --out: a heat map, or no figure.")
def report(
    storages: tuple[str, ...],
    form: str,
    out: Path | None,
    sweeps: tuple[str, ...],
    profile: str | None,
    listing: bool,
    launches: tuple[str, ...],
    combine: bool,
    file: str | None,
    **flags: Any,
) -> None:
    """Print the tables of stored sweeps, or make new ones. It trains nothing, and needs no Ray, torch or network.

    A sweep that several storages hold gets one table, with each run counted once.
    """
    if listing and out:
        raise click.UsageError("--list prints the launches, and writes nothing. Leave out --out.")
    if flags["plot"] and not out:
        raise click.UsageError("--plot needs --out DIR, where the figures go")
    with _explained():
        from ...analysis.report import Choice, make_report, open_storages
        from ...analysis.status import list_launches
        from ...analysis.tables.formats import FORMATS
        from .table_requests import read_request

        opened, choice = open_storages(storages, histories=out is not None), Choice(sweeps, profile, launches, combine)
        if listing:
            click.echo(list_launches(opened, choice), nl=False)
            return
        made = make_report(opened, *read_request(opened, choice, file, flags))
        warnings = made.warnings
        if out is None:
            click.echo(FORMATS[form].write(made.tables), nl=False)
        else:
            from ...analysis.writing import write_report

            written = write_report(made, out)
            warnings = [*warnings, *written.warnings]
            click.echo(written.text, err=True)
        for warning in warnings:
            click.echo(f"warning: {warning}", err=True)


@main.command()
@click.argument("storage")
@click.option("--sweep", metavar="NAME", help="The sweep, unless the storage has just one.")
@click.option("--profile", metavar="NAME", help="The default is the one launched last.")
@click.option("--variant", metavar="NAME", help="The best of this variant, and not of all.")
@click.option("--maximize", multiple=True, metavar="METRIC", help="For a grid, or in place of a search's objectives.")
@click.option("--minimize", multiple=True, metavar="METRIC", help="Likewise. Several give their Pareto front.")
def best(
    storage: str,
    sweep: str | None,
    profile: str | None,
    variant: str | None,
    maximize: tuple[str, ...],
    minimize: tuple[str, ...],
) -> None:
    """Print the winning config, as a sweep file that can be launched.

    The exit status is 1 if no config qualifies.
    """
    with _explained():
        from ...analysis.best import NoWinner, find_best
        from ...analysis.store import Objective
        from ...search_spaces.rules import test_metric_warning

        objectives = tuple(Objective(metric=m, maximize=m in maximize) for m in dict.fromkeys(maximize + minimize))
        for both in set(maximize) & set(minimize):
            raise click.UsageError(f"{both} is to be both maximized and minimized")
        try:
            found = find_best(storage, sweep, profile, objectives, variant)
        except NoWinner as error:
            click.echo(error, err=True)
            sys.exit(FAILED)
        on_test = [test_metric_warning(objective.metric, found.reported, "this") for objective in objectives]
        for warning in filter(None, [*found.warnings, *on_test]):
            click.echo(f"warning: {warning}", err=True)
        click.echo(found.text, nl=False)


def _require(command: str, *libraries: str) -> None:
    if missing := [name for name in libraries if not find_spec(name)]:
        click.echo(f"error: a {command} needs the full install, and this one lacks {', '.join(missing)}", err=True)
        sys.exit(BAD_INPUT)


class _Terminated(KeyboardInterrupt):
    pass


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


@contextmanager
def _explained() -> Iterator[None]:
    """Turns the errors that a user can mend into a message and an exit status."""
    try:
        from ...analysis import StorageError
        from ...search_spaces import InputError
        from ..worker.messages import LaunchError

        try:
            yield
        except (InputError, StorageError, LaunchError) as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(FAILED if isinstance(error, LaunchError) else BAD_INPUT)
    except KeyboardInterrupt as interrupt:
        sys.exit(128 + (signal.SIGTERM if isinstance(interrupt, _Terminated) else signal.SIGINT))
