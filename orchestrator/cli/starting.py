"""`catsweep init` and `catsweep schema`: the files that a new study starts from."""

import json
import os
from pathlib import Path

from ...search_spaces import InputError
from ...search_spaces.editor_schema import editor_schema
from ...trainables.registry import BUILT_IN
from .listing import shipped_trainables

STARTER = Path(__file__).parent / "starter"
SCHEMA_FILE = "catsweep.schema.json"


def schema_text() -> str:
    models = {name: config for name, (*_, config) in BUILT_IN.items()}
    return json.dumps(editor_schema(models, shipped_trainables()), indent=1) + "\n"


def write_starter(folder: Path) -> list[str]:
    """Gives the files' names. If one is there already, nothing is written, unless that is just the schema."""
    files = {
        name: STARTER / (name + ".in" * name.endswith(".py")) for name in ("model.py", "sweep.yaml", "cluster.yaml")
    }
    if taken := [name for name in files if os.path.lexists(folder / name)]:
        raise InputError(
            f"{folder.absolute()} has {', '.join(taken)} already, so nothing was written. "
            "Name a new folder, as in `catsweep init my_study`."
        )
    texts = {name: path.read_text(encoding="utf-8") for name, path in files.items()}
    texts |= {} if os.path.lexists(folder / SCHEMA_FILE) else {SCHEMA_FILE: schema_text()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        reason = "it is a file, and not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"can't write into {folder}: {reason}") from None
    return list(texts)
