"""Gives a run a copy of what an earlier one has left: its weights, or a function's files.

A function's files are its Tune checkpoint, or else its working folder. That folder is as it was at the run's end,
whichever epoch `select` has picked.
"""

import os
import shutil
from pathlib import Path

from ...analysis.store import Record, Storage, output_name


def fetch_start(storage: Storage, name: str, folder: Path) -> Path:
    """Returns the path that a `{weights_of: ...}` parameter arrives as. A model's file is a plain state_dict."""
    path = storage.fetch_output(name, folder)
    if path.is_file():
        from ...trainables.engine.weights import as_state_dict

        path.write_bytes(as_state_dict(path.read_bytes()))
    return path


class StoredOutputs:
    """The copies of one job, below `folder`. Runs that start from the same weights share one while it is unchanged."""

    def __init__(self, storage: Storage, folder: Path) -> None:
        self.storage, self.folder = storage, folder
        self.starts: dict[str, tuple[Path, object]] = {}

    def start(self, name: str) -> Path:
        own = self.folder / Path(name).name
        if name not in self.starts or self.starts[name][1] != _stamps(own):
            shutil.rmtree(own, ignore_errors=True)
            path = fetch_start(self.storage, name, own)
            for file in own.rglob("*"):
                os.utime(file, (0, 0))  # or a write within the clock's tick would leave no trace
            self.starts[name] = path, _stamps(own)
        return self.starts[name][0]

    def to_score(self, record: Record) -> Path:
        """Runs are scored one after another, so each copy takes the place of the one before."""
        shutil.rmtree(own := self.folder / "scored", ignore_errors=True)
        return self.storage.fetch_output(output_name(record), own)


def _stamps(folder: Path) -> object:
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
