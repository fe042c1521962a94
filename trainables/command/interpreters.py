"""Asks a Python where it would import modules from, without importing them."""

import importlib.util
import json
import subprocess
from collections.abc import Collection
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path

_SECONDS = 20
_QUESTION = """
import sys
sys.path = [folder for folder in sys.path if folder]
import importlib.util, json
specs = {name: importlib.util.find_spec(name) for name in sys.argv[1:] if name not in sys.modules}
print(json.dumps({name: list(s.submodule_search_locations or [s.origin]) for name, s in specs.items() if s}))
"""


def import_roots(python: Path, names: Collection[str]) -> dict[str, list[Path]]:
    """Returns the folders in which it finds each of these top-level modules. One that can't answer finds none."""
    with suppress(OSError, ValueError, IndexError, TypeError, subprocess.SubprocessError):
        words = [str(python), "-c", _QUESTION, *names]
        answer = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=True)
        places = json.loads(answer.stdout.splitlines()[-1])
        return {name: [Path(place).parent for place in places[name]] for name in places}
    return {}


def own_spec(name: str) -> ModuleSpec | None:
    """Returns how the Python that catsweep runs in finds a top-level module. A bare folder has no `origin`."""
    with suppress(ImportError, ValueError):
        return importlib.util.find_spec(name)
    return None
