"""The process that holds Ray, as the launch sees it.

There Ray's environment can be set before it is imported, all that it prints can go to a log, and the launch keeps its
own signals and terminal. A notebook's own Ray is left alone too. This module imports only the standard library, so
that the process can import Ray while the launch does its own imports.
"""

import multiprocessing
import os
import shutil
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

USER_HOME, LOG = "CATSWEEP_USER_HOME", "CATSWEEP_LOG"
STOP_SECONDS = 10

_MAIN = f"from {__package__} import collector; collector.hold(); from {__package__}.tune_process import main; main()"
_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback only
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_preload_python_modules": f"{__package__}.worker_start",
    # These feed only the dashboard, and take their time from training.
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
}


class RayProcess:
    """It imports Ray at once, and starts it when told to. If the launch is killed, `link` closes, and it ends."""

    def __init__(self) -> None:
        # Ray's sockets lie below this folder, and a socket's path must stay near 100 bytes.
        base = tempfile.gettempdir()
        self.scratch = Path(tempfile.mkdtemp(prefix="catsweep-", dir=base if len(os.fsencode(base)) <= 16 else "/tmp"))
        # Ray asks cloud metadata servers about the machine unless HOME holds this file. Trials get the real HOME back.
        (self.scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
        self.log: Path | None = None
        self.early_output = tempfile.TemporaryFile()  # noqa: SIM115
        self.link, theirs = multiprocessing.Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _MAIN, str(theirs.fileno()), str(self.scratch)],
                stdin=subprocess.DEVNULL,
                stdout=self.early_output,
                stderr=self.early_output,
                cwd=self.scratch,
                env=self._environment(),
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def _environment(self) -> dict[str, str]:
        python_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        return {
            "OMP_NUM_THREADS": "1",  # as Ray sets it in a worker; elsewhere NumPy's idle threads would spin
            **os.environ,
            **_SETTINGS,
            USER_HOME: str(Path.home()),
            "HOME": str(self.scratch),
            "PYTHONUSERBASE": site.getuserbase(),
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, python_path)),
            "PYTHONUNBUFFERED": "1",
        }

    def start_ray(self, log: Path) -> None:
        """The environment is sent again, since importing a user's module may have set CUDA_VISIBLE_DEVICES."""
        log.touch()
        self.log = log
        with suppress(ConnectionError):  # reading from `link` reports a process that has gone
            self.link.send(self._environment() | {LOG: str(log.absolute())})

    def stop(self) -> None:
        self.link.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(STOP_SECONDS if self.log else 0)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            shutil.rmtree(self.scratch, ignore_errors=True)
            with self.early_output, suppress(OSError), open(self.log or os.devnull, "ab") as log:
                self.early_output.seek(0)
                shutil.copyfileobj(self.early_output, log)


_waiting: list[RayProcess] = []


@contextmanager
def head_start() -> Iterator[None]:
    """Makes the process before it is known to be needed, and ends it if it wasn't."""
    _waiting.append(RayProcess())
    try:
        yield
    finally:
        if _waiting:
            _waiting.pop().stop()


def take_process() -> RayProcess:
    return _waiting.pop() if _waiting else RayProcess()


def print_to_log() -> None:
    """In that process or a worker: all that it prints from now on, from C as well, goes straight to the log."""
    with open(os.environ[LOG], "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
