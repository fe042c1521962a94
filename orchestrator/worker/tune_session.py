"""Stands in for Tune's session in a worker, so that Tune's own keys never mix with a run's metrics."""

import io
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import ray
from ray import train, tune

from ...trainables.function.functions import FunctionRun
from ...trainables.user_code.source import Source
from .tune_scripts import replaced

#: The run, what to do when it ends, the scratch folder, and its own folder.
_running: list[tuple[FunctionRun, ExitStack, Path, Path]] = []


@contextmanager
def session(source: Source, scratch: Path, run: FunctionRun | None) -> Iterator[None]:
    """Inside, Tune's names lead to `run`, also those that earlier versions of Ray taught.

    The user's code is imported inside as well, with no run, since it may bind the names. Checkpoints that a run
    resumes from are unpacked below `scratch`.
    """
    modules = [tune, train]
    if "ray.air" in source.libraries or "ray.air.session" in sys.modules:  # a library may report through it
        with suppress(ImportError):  # a Ray without it fails the user's own import, which says more
            modules.append(import_module("ray.air.session"))
    ours: dict[str, Any] = {"report": _report, "get_checkpoint": _get_checkpoint}
    changes = [(module, name, stand_in) for module in modules for name, stand_in in ours.items()]
    get_context = tune.get_context if ray.is_initialized() else _Context
    changes += [(module, "get_context", get_context) for module in (tune, train)]
    with replaced(changes), ExitStack() as cleanup:
        if run:
            _running.append((run, cleanup, scratch, Path.cwd()))
            cleanup.callback(_running.pop)
        yield


class _Context(tune.TuneContext):
    """Where there is no trial, the run stands in for one."""

    def get_trial_id(self) -> str:
        return _running[-1][0].member.run_id

    get_trial_name = get_trial_id

    def get_trial_dir(self) -> str:
        return str(_running[-1][3])


def _report(metrics: Any = None, *, checkpoint: tune.Checkpoint | None = None, **named: Any) -> None:
    """Stands in for `tune.report`. As in Tune, a true `done` ends the run."""
    metrics = named if metrics is None else metrics
    is_last = isinstance(metrics, Mapping) and bool(metrics.get("done"))
    _running[-1][0].report(metrics, None if checkpoint is None else _packed(checkpoint), is_last)


def _get_checkpoint() -> tune.Checkpoint | None:
    run, cleanup, scratch, _ = _running[-1]
    if (content := run.resume()) is None:
        return None
    return unpacked(
        content, cleanup.enter_context(tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True))
    )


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
