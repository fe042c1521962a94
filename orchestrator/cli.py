"""The `catsweep` command."""

import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import click

FAILED, BAD_INPUT = 1, 2


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="catsweep")
def main() -> None:
    """Train sweeps of small models in packs, and print their tables."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # tables hold ± and users' names, whatever the locale


@main.command()
@click.argument("file")
@click.option("--storage", metavar="FOLDER", help="Where to store results, in place of the file's `storage`.")
@click.option("--profile", metavar="NAME", help="The size to run at, such as quick or paper.")
@click.option("--only", multiple=True, metavar="SWEEP", help="Launch just this sweep of a cluster file. Repeatable.")
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Such as params.epochs=5. Repeatable.")
@click.option("--dry-run", is_flag=True, help="Show the runs wanted, those stored, and the packs. Change nothing.")
@click.option("--rerun", is_flag=True, help="Train stored runs again.")
def launch(
    file: str,
    storage: str | None,
    profile: str | None,
    only: tuple[str, ...],
    overrides: tuple[str, ...],
    dry_run: bool,
    rerun: bool,
) -> None:
    """Train what is missing, then print the tables.

    FILE is a cluster file, a sweep file, or the name of a shipped sweep such as catlpn/ablation.

    The exit status is 0 if every run ended, 1 if some failed, 2 for bad input, and 130 after Ctrl-C.
    """
    signal.signal(signal.SIGTERM, _terminate)
    with _explained():
        from .launching import launch

        outcome = launch(
            file, storage=storage, profile=profile, only=only, overrides=overrides, dry_run=dry_run, rerun=rerun
        )
    sys.exit(FAILED if outcome.failed else 0)


@main.command()
@click.argument("storages", metavar="STORAGE...", nargs=-1, required=True)
@click.option(
    "--format", "form", type=click.Choice(["markdown", "latex", "csv"]), default="markdown", show_default=True
)
@click.option("--sweep", metavar="NAME", help="Just this sweep.")
@click.option("--profile", metavar="NAME", help="Just this profile.")
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="Write every format into this folder.")
def report(storages: tuple[str, ...], form: str, sweep: str | None, profile: str | None, out: Path | None) -> None:
    """Print the tables of stored sweeps, with no training."""
    with _explained():
        from ..analysis.report import make_report

        made = make_report(storages, sweep, profile)
        for path in made.damaged:
            click.echo(f"warning: {path} is damaged, so its runs show as pending", err=True)
        if out is None:
            click.echo(made.text(form), nl=False)
        else:
            click.echo("\n".join(f"wrote {path}" for path in made.write(out)), err=True)


class _Terminated(KeyboardInterrupt):
    pass


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


@contextmanager
def _explained() -> Iterator[None]:
    """Turns the errors that a user can mend into a message and an exit status."""
    try:
        from ..analysis import StorageError
        from ..search_spaces import InputError
        from .messages import LaunchError

        try:
            yield
        except (InputError, StorageError, LaunchError) as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(FAILED if isinstance(error, LaunchError) else BAD_INPUT)
    except KeyboardInterrupt as interrupt:
        sys.exit(128 + (signal.SIGTERM if isinstance(interrupt, _Terminated) else signal.SIGINT))
