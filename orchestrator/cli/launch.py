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
@click.option(
    "--storage",
    metavar="WHERE",
    help="A folder or an s3:// URI. The default is the cluster file's `storage`, or else `results` beside FILE, or "
    "in the working folder for a shipped sweep.",
)
@profile_option
@only_option
@set_option
@click.option(
    "--dry-run", is_flag=True, help="Check the file and show what would be trained, without changing anything."
)
@click.option(
    "--rerun",
    is_flag=True,
    help="Train stored runs again and replace their results. If this is interrupted, the next --rerun trains the rest.",
)
@click.option(
    "--time-limit",
    metavar="TIME",
    help="Save checkpoints and stop after this long, such as 4h or 1h30m. Allow another 15 s before a hard limit.",
)
@click.option("--no-ray", is_flag=True, help="Train one pack at a time in this process, without starting Ray.")
@click.option(
    "--tensorboard", metavar="DIR", help="Write each run's curves and parameters to this folder as it trains."
)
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
    """Train the runs that aren't stored yet, and print the tables.

    FILE is a cluster file, a sweep file, or the name of a shipped sweep such as `catlpn/ablation`. To resume after any
    interruption, launch again. Tables go to standard output, progress goes to standard error, and what Ray and your
    code print goes to `STORAGE/_logs/`.

    The exit status is 0 if every run ended or the time limit is up; pruned and diverged runs count as results. It is 1
    if a run, a score, Ray or the storage failed, and 2 for bad input or a cluster that can't be used. After SIGHUP,
    Ctrl-C or SIGTERM, the launch saves its state and exits with 129, 130 or 143.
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
