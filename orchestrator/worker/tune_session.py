"""Stands in for Tune's session in a worker, so that Tune's own keys never mix with a run's metrics."""

import io
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from ray import train, tune

from ...trainables.function.functions import FunctionRun
from ...trainables.user_code.source import Source

_running: list[tuple[FunctionRun, ExitStack, Path]] = []


def install(source: Source | None) -> None:
    """Puts the stand-ins in place. Call it before the user's code is imported, which may bind the names."""
    for module, name, stand_in in stand_ins(source):
        setattr(module, name, stand_in)


def stand_ins(source: Source | None) -> Iterator[tuple[object, str, object]]:
    """Yields each module, name and stand-in, also under the names that earlier versions of Ray taught."""
    modules = [tune, train]
    if source and "ray.air" in source.libraries:
        with suppress(ImportError):  # a Ray without it fails the user's own import, which says more
            modules.append(import_module("ray.air.session"))
    for module in modules:
        yield module, "report", _report
        yield module, "get_checkpoint", _get_checkpoint
    yield train, "get_context", tune.get_context


@contextmanager
def session(scratch: Path, run: FunctionRun) -> Iterator[None]:
    """Inside, the stand-ins speak for `run`. Checkpoints that it resumes from are unpacked below `scratch`."""
    with ExitStack() as cleanup:
        _running.append((run, cleanup, scratch))
        cleanup.callback(_running.pop)
        yield


def _report(metrics: Any = None, *, checkpoint: tune.Checkpoint | None = None, **named: Any) -> None:
    """Stands in for `tune.report`. As in Tune, a true `done` ends the run."""
    metrics = named if metrics is None else metrics
    is_last = isinstance(metrics, Mapping) and bool(metrics.get("done"))
    _running[-1][0].report(metrics, None if checkpoint is None else _packed(checkpoint), is_last)


def _get_checkpoint() -> tune.Checkpoint | None:
    run, cleanup, scratch = _running[-1]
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
