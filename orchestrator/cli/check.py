"""`catsweep check`: compares a pack with a plain loop."""

import sys

import click

from .common import FAILED, explained, only_option, profile_option, require, set_option


@click.command()
@click.argument("file")
@profile_option
@only_option
@set_option
@click.option("--steps", type=click.IntRange(1), default=20, metavar="N", help="The steps to compare, 20 by default.")
def check(file: str, profile: str | None, only: tuple[str, ...], overrides: tuple[str, ...], steps: int) -> None:
    """Compare a pack with a plain PyTorch loop, and time both.

    It trains a few steps both ways, for up to four shapes of the model, and compares losses, parameters and buffers.
    It says why runs would train alone, go unrecorded or have no checkpoints. For a command, it prints the first run's
    command line. FILE is as for `launch`, and nothing is stored.

    The exit status is 1 if the two disagree, the model raises or a metric is missing, and 2 for bad input.
    """
    require("check", "torch")
    faults = 0
    with explained():
        from .pack_checks import check_file

        for line in check_file(file, profile, only, overrides, steps):
            click.echo(line.text)
            faults += line.is_fault
    sys.exit(FAILED if faults else 0)
