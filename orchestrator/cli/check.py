"""`catsweep check`: compares a pack with a plain loop."""

import sys

import click

from .common import FAILED, explained, only_option, profile_option, require, set_option


@click.command()
@click.argument("file")
@profile_option
@only_option
@set_option
@click.option("--steps", type=click.IntRange(1), default=20, show_default=True, help="How many steps to compare.")
def check(file: str, profile: str | None, only: tuple[str, ...], overrides: tuple[str, ...], steps: int) -> None:
    """Train a few steps alone and in a pack, and report whether they agree, and the speed-up.

    FILE is as for launch. Nothing is stored, and Ray doesn't start.

    The exit status is 1 if they disagree, the model raises or a metric is missing, and 2 for bad input.
    """
    require("check", "torch")
    faults = 0
    with explained():
        from .pack_checks import check_file

        for line in check_file(file, profile, only, overrides, steps):
            click.echo(line.text)
            faults += line.is_fault
    sys.exit(FAILED if faults else 0)
