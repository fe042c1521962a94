"""Stands in for Tune's session, so that Tune's own keys never mix with a run's metrics."""

import io
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from ray import train, tune

from ...trainables.user_code.source import Source
from .calls import RunningCall
from .tune_scripts import replaced

#: The call, what to do when it ends, and the scratch folder.
_running: list[tuple[RunningCall, ExitStack, Path]] = []


@contextmanager
def session(source: Source, scratch: Path, call: RunningCall | None) -> Iterator[None]:
    """Inside, Tune's names lead to `call`, also those that earlier versions of Ray taught.

    The user's code is imported inside as well, with no call, since it may bind the names. Checkpoints that a run
    resumes from are unpacked below `scratch`.
    """
    modules = [tune, train]
    if "ray.air" in source.libraries or "ray.air.session" in sys.modules:  # a library may report through it
        with suppress(ImportError):  # a Ray without it fails the user's own import, which says more
            modules.append(import_module("ray.air.session"))
    ours: dict[str, Any] = {"report": _report, "get_checkpoint": _get_checkpoint}
    changes = [(module, name, stand_in) for module in modules for name, stand_in in ours.items()]
    changes += [(module, "get_context", _Context) for module in (tune, train)]
    with replaced(changes), ExitStack() as cleanup:
        if call:
            _running.append((call, cleanup, scratch))
            cleanup.callback(_running.pop)
        yield


class _Context(tune.TuneContext):
    """The run stands in for a trial."""

    def get_trial_id(self) -> str:
        return _current().task.member.run_id

    get_trial_name = get_trial_id

    def get_experiment_name(self) -> str:
        return _current().task.trainable.attribute

    def get_trial_dir(self) -> str:
        return str(_current().task.folder)

    def get_trial_resources(self) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([{"CPU": _current().task.cpus, "GPU": _current().task.gpus}])


def _current() -> RunningCall:
    if not _running:
        raise RuntimeError("Ray Tune's session is used outside a run: at import, or by a thread whose run has ended")
    return _running[-1][0]


def _report(metrics: Any = None, *, checkpoint: tune.Checkpoint | None = None, **named: Any) -> None:
    """Stands in for `tune.report`. As in Tune, a true `done` ends the run."""
    metrics = named if metrics is None else metrics
    is_last = isinstance(metrics, Mapping) and bool(metrics.get("done"))
    _current().run.report(metrics, None if checkpoint is None else _packed(checkpoint), is_last)


def _get_checkpoint() -> tune.Checkpoint | None:
    if (content := _current().run.resume()) is None:
        return None
    _, cleanup, scratch = _running[-1]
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
