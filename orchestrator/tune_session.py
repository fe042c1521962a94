"""Stands in for Tune's session in a worker, so that Tune's own keys and stopping rules never touch a run's metrics."""

import io
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ray import tune

from ..trainables.functions import FunctionRun

_running: list[tuple[FunctionRun, ExitStack, Path]] = []


def install() -> None:
    """Before the function's import, which may bind the names."""
    tune.report, tune.get_checkpoint = _report, _get_checkpoint


@contextmanager
def session(scratch: Path, run: FunctionRun) -> Iterator[None]:
    with ExitStack() as cleanup:
        _running.append((run, cleanup, scratch))
        cleanup.callback(_running.pop)
        yield


def _report(metrics: dict[str, Any], *, checkpoint: tune.Checkpoint | None = None) -> None:
    _running[-1][0].report(metrics, None if checkpoint is None else _packed(checkpoint))


def _get_checkpoint() -> tune.Checkpoint | None:
    run, cleanup, scratch = _running[-1]
    if (content := run.resume()) is None:
        return None
    return unpacked(
        content, cleanup.enter_context(tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True))
    )


def _packed(checkpoint: tune.Checkpoint) -> bytes:
    buffer = io.BytesIO()
    with checkpoint.as_directory() as folder, zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for path in sorted(Path(folder).rglob("*")):
            archive.write(path, path.relative_to(folder))
    return buffer.getvalue()


def unpacked(content: bytes, folder: str) -> tune.Checkpoint:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        archive.extractall(folder)
    return tune.Checkpoint(folder)
