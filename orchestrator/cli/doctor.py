"""`catsweep doctor`: tries this machine's devices, compilers and Ray."""

import sys

import click

from .common import FAILED, explained, require


@click.command()
def doctor() -> None:
    """Try this machine's CPU, GPUs, compilers and Ray, and say what to fix.

    A small pack trains on each device in every mode, and is compared with a plain PyTorch loop. Nothing is stored.

    The exit status is 1 if something needs fixing.
    """
    require("doctor", "torch")
    faults = []
    with explained():
        from ...analysis.text import printable
        from .doctor_checks import examine_machine

        click.echo("trying this machine's devices, compilers and Ray; this takes up to a minute", err=True)
        for part, diagnoses in examine_machine():
            click.echo(part)
            for diagnosis in diagnoses:
                verdict = diagnosis.verdict.upper() if diagnosis.is_fault else diagnosis.verdict
                click.echo(printable(f"  {diagnosis.what:<14}{verdict:<11}{diagnosis.detail}"))
                faults += [f"{part} ({diagnosis.what})"] if diagnosis.is_fault else []
    click.echo(f"To fix: {', '.join(faults)}." if faults else "Nothing needs fixing.")
    sys.exit(FAILED if faults else 0)
