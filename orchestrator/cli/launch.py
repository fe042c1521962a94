"""`catsweep launch`: trains what is missing, and prints the tables."""

import signal
import sys
from contextlib import nullcontext
from typing import NoReturn

import click

from ..streams import unbreakable_pipes
from .common import FAILED, Terminated, explained, only_option, profile_option, require, set_option


@click.command()
@click.argument("file")
@click.option("--storage", metavar="WHERE", help="A folder or an s3:// URI, in place of the file's `storage`.")
@profile_option
@only_option
@set_option
@click.option("--dry-run", is_flag=True, help="Show the runs wanted, those stored, and their groups. Change nothing.")
@click.option("--rerun", is_flag=True, help="Train stored runs again.")
@click.option("--time-limit", metavar="TIME", help="Stop after this long, such as 4h or 1h30m, ready to resume.")
@click.option("--no-ray", is_flag=True, help="Train in this process, one pack at a time, and start no Ray.")
@click.option("--tensorboard", metavar="DIR", help="Write each run's curves and parameters there, as it trains.")
def launch(
    file: str,
    storage: str | None,
    profile: str | None,
    only: tuple[str, ...],
    overrides: tuple[str, ...],
    dry_run: bool,
    rerun: bool,
    time_limit: str | None,
    no_ray: bool,
    tensorboard: str | None,
) -> None:
    """Train what is missing, then print the tables.

    FILE is a cluster file, a sweep file, or the name of a shipped sweep such as catlpn/ablation.

    The exit status is 0 if every run ended or the time is up, 1 if some failed, 2 for bad input, 130 after Ctrl-C.
    """
    signal.signal(signal.SIGTERM, _terminate)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, _terminate)
    require("launch", *([] if no_ray else ["ray"]), "torch", "optuna", "rich", "threadpoolctl")
    # Only without Ray can a run be in this process, where its programs write straight to these pipes.
    with unbreakable_pipes() if no_ray else nullcontext(), explained():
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
            no_ray=no_ray,
            tensorboard=tensorboard,
        )
    sys.exit(FAILED if outcome.failed else 0)


def _terminate(number: int, frame: object) -> NoReturn:
    raise Terminated(number)
