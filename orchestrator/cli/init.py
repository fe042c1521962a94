"""`catsweep init`: writes the files that a new study starts from."""

import os
import shlex
from pathlib import Path

import click

from .common import explained
from .schema import schema_text

STARTER = Path(__file__).parent / "starter"
#: Each file that is written, and its template in STARTER.
TEMPLATES = {"model.py": "model.py.in", "sweep.yaml": "sweep.yaml", "cluster.yaml": "cluster.yaml"}
SCHEMA_FILE = "catsweep.schema.json"


@click.command()
@click.argument("folder", default=".", type=click.Path(path_type=Path))
def init(folder: Path) -> None:
    """Write a small model, a sweep and a cluster file to start from.

    They go into FOLDER, or into the working folder, with a schema for editors. Nothing is overwritten.
    """
    with explained():
        names = _write_starter(folder)
        sweep, cluster = (shlex.quote(str(folder / name)) for name in ("sweep.yaml", "cluster.yaml"))
        click.echo(f"wrote {', '.join(names)} in {folder.absolute()}. Next:")
        click.echo(f"  catsweep check {sweep}\n  catsweep launch {cluster}")


def _write_starter(folder: Path) -> list[str]:
    """Writes the files and returns their names. If any but the schema is there already, it writes nothing."""
    from ...search_spaces import InputError

    if taken := [name for name in TEMPLATES if os.path.lexists(folder / name)]:
        raise InputError(
            f"{folder.absolute()} has {', '.join(taken)} already, so nothing was written. "
            "Name a new folder, as in `catsweep init my_study`."
        )
    texts = {name: (STARTER / template).read_text(encoding="utf-8") for name, template in TEMPLATES.items()}
    if not os.path.lexists(folder / SCHEMA_FILE):
        texts[SCHEMA_FILE] = schema_text()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        reason = "it is a file, and not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"can't write into {folder}: {reason}") from None
    return list(texts)
