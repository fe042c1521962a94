"""The process that holds Ray, as the launch sees it.

There Ray's environment can be set before it is imported, all that it prints can go to a log, and the launch keeps its
own signals and terminal. A notebook's own Ray is left alone too.
"""

import multiprocessing
import os
import shutil
import signal
import site
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from ...worker import collector

USER_HOME, LOG = "CATSWEEP_USER_HOME", "CATSWEEP_LOG"
STOP_SECONDS = 4

_MAIN = f"from {collector.__name__} import hold; hold(); from {__package__}.experiment import main; main()"
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "1000000",  # `JobQueue` decides
}
_LOCAL_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback only
    "RAY_preload_python_modules": f"{__package__}.worker_start",
    # These feed only the dashboard, and take their time from training.
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
}


def token_file() -> Path:
    return Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token").absolute()


class RayProcess:
    """If the launch is killed, `link` closes, and it ends."""

    def __init__(self, joins: bool) -> None:
        # Ray's sockets lie below this folder, and a socket's path must stay near 100 bytes.
        base = tempfile.gettempdir()
        self.scratch = Path(tempfile.mkdtemp(prefix="catsweep-", dir=base if len(os.fsencode(base)) <= 16 else "/tmp"))
        # Ray asks cloud metadata servers about the machine unless HOME holds this file. Trials get the real HOME back.
        (self.scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
        self.link, theirs = multiprocessing.Pipe()
        self.unread = b""
        with theirs, (log := self.scratch / "output").open("ab") as output:
            self.log = log.open("rb")
            self.process = subprocess.Popen(
                [sys.executable, "-c", _MAIN, str(theirs.fileno()), str(self.scratch)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.scratch,
                env=self._joining() if joins else self._environment() | _LOCAL_SETTINGS | {LOG: str(log)},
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

    def _joining(self) -> dict[str, str]:
        """Without credentials, which Tune would copy into a runtime environment, and so into Ray's logs."""
        token = {"RAY_AUTH_TOKEN_PATH": str(token_file())} if token_file().exists() else {}
        own = {name: value for name, value in self._environment().items() if not name.startswith("AWS_")}
        return own | token | {"RAY_DEDUP_LOGS": "0", "RAY_COLOR_PREFIX": "0"}

    def output(self) -> bytes:
        """What it has printed since the last call."""
        output, self.unread = self.unread if self.log.closed else self.log.read(), b""
        return output

    def stop(self) -> None:
        self.link.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(STOP_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            with self.log:
                self.unread = self.log.read()
            shutil.rmtree(self.scratch, ignore_errors=True)


def print_to_log() -> None:
    """In a local worker: all that it prints from now on, from C as well, goes straight to the log."""
    with open(os.environ[LOG], "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
