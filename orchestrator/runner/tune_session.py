"""Stands in for Tune's session, so that Tune's own keys never mix with a run's metrics."""

import io
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from ray import train, tune

from ...trainables.function.calling import outputs_of
from ...trainables.user_code.source import Source
from .current_call import CURRENT, CurrentCall
from .tune_scripts import replaced


def session(source: Source) -> AbstractContextManager[None]:
    """Inside, Tune's names lead to the current call, also those that earlier versions of Ray taught.

    The user's code is imported inside as well, since it may bind the names.
    """
    modules = [tune, train]
    if "ray.air" in source.libraries or "ray.air.session" in sys.modules:  # a library may report through it
        with suppress(ImportError):  # a Ray without it fails the user's own import, which says more
            modules.append(import_module("ray.air.session"))
    ours: dict[str, Any] = {"report": _report, "get_checkpoint": _get_checkpoint}
    changes = [(module, name, stand_in) for module in modules for name, stand_in in ours.items()]
    changes += [(module, "get_context", _Context) for module in (tune, train)]
    return replaced(changes)


class _Context(tune.TuneContext):
    """The run stands in for a trial."""

    def get_trial_id(self) -> str:
        return _current().task.run_id

    get_trial_name = get_trial_id

    def get_experiment_name(self) -> str:
        return "catsweep"

    def get_trial_dir(self) -> str:
        return _current().task.folder

    def get_trial_resources(self) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([{"CPU": _current().task.cpus, "GPU": _current().task.gpus}])


def _current() -> CurrentCall:
    if not CURRENT:
        raise RuntimeError("Ray Tune's session is used outside a run: at import, or by a thread whose run has ended")
    return CURRENT[-1]


def _report(metrics: Any = None, *, checkpoint: tune.Checkpoint | None = None, **named: Any) -> None:
    """Stands in for `tune.report`. As in Tune, a true `done` ends the run."""
    metrics = named if metrics is None else metrics
    is_last = isinstance(metrics, Mapping) and bool(metrics.get("done"))
    _current().listener.report(outputs_of(metrics), None if checkpoint is None else _packed(checkpoint), is_last)


def _get_checkpoint() -> tune.Checkpoint | None:
    if (content := (call := _current()).listener.resume()) is None:
        return None
    call.unpacked.append(folder := tempfile.TemporaryDirectory(dir=call.scratch, ignore_cleanup_errors=True))
    return unpacked(content, folder.name)


def _packed(checkpoint: tune.Checkpoint) -> bytes:
    """Returns the checkpoint's folder as a zip file."""
    buffer = io.BytesIO()
    with checkpoint.as_directory() as folder, zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for path in sorted(Path(folder).rglob("*")):
            archive.write(path, path.relative_to(folder))
    return buffer.getvalue()


def unpacked(content: bytes, folder: str) -> tune.Checkpoint:
    """Extracts a stored checkpoint into `folder`."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        archive.extractall(folder)
    return tune.Checkpoint(folder)
