"""`catsweep doctor`: tries this machine's devices, compilers and Ray."""

import sys

import click

from .common import FAILED, explained, require


@click.command()
def doctor() -> None:
    """Test this machine's devices, compilers and Ray, and suggest fixes.

    A small pack trains on each device in every mode, and must agree with a plain PyTorch loop within 0.1%, or 5% in
    bfloat16. FELL BACK means that the results were right but came from a slower mode. The exit status is 1 if a test
    fell back or failed. On a cluster, run it on one node of each kind.
    """
    require("doctor", "torch")
    faults = []
    with explained():
        from ...analysis.text import printable
        from .doctor_checks import examine_machine

        click.echo("testing this machine's devices, compilers and Ray; this takes up to a minute", err=True)
        for part, diagnoses in examine_machine():
            click.echo(part)
            for diagnosis in diagnoses:
                verdict = diagnosis.verdict.upper() if diagnosis.is_fault else diagnosis.verdict
                click.echo(printable(f"  {diagnosis.what:<14}{verdict:<11}{diagnosis.detail}"))
                faults += [f"{part} ({diagnosis.what})"] if diagnosis.is_fault else []
    click.echo(f"To fix: {', '.join(faults)}." if faults else "Nothing needs fixing.")
    sys.exit(FAILED if faults else 0)
