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
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ....search_spaces.cluster import Cluster
from ...redaction import token_file
from ...runner import collector, fork_server, pack_server

USER_HOME, LOG = "CATSWEEP_USER_HOME", "CATSWEEP_LOG"
STOP_SECONDS = 4

_HOLD = f"from {collector.__name__} import hold; hold()"
_MAIN = f"{_HOLD}; from {__package__}.experiment import main; main()"
_PACK_SERVER = f"{_HOLD}; from {pack_server.__name__} import main; main()"
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "1000000",  # the launch's scheduler decides
}
_LOCAL_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback only
    "RAY_preload_python_modules": f"{__package__}.worker_start",
    # Keeps Ray's workers in the process group that `RayProcess.stop` kills. They would not exit by themselves in a
    # container without an init, where a crashed raylet stays a zombie and so looks alive to them.
    "RAY_process_group_cleanup_enabled": "0",
    # These feed only the dashboard, and take their time from training.
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
}


@dataclass(frozen=True, repr=False)
class Setup:
    """What all of a launch's jobs share. `storage` has credentials, so this stays out of what Tune writes down."""

    launch: str
    storage: str
    cluster: Cluster
    #: The Python files beside each user's trainable, by its roots, for nodes that don't have them.
    neighbours: Mapping[tuple[Path, ...], Mapping[Path, bytes]]
    #: The address of the fork server for the runners of packs, if there is one.
    pack_server: Path | None = None


class RayProcess:
    """Starts the process. If the launch is killed, `link` closes, and the process ends."""

    def __init__(self, joins: bool, gpus: Sequence[str] | None = None) -> None:
        """A Ray of our own gets only the `gpus` that are named, or else all."""
        self.joins = joins
        # Ray's sockets lie below this folder, and a socket's path must stay near 100 bytes.
        base = tempfile.gettempdir()
        self.scratch = Path(tempfile.mkdtemp(prefix="catsweep-", dir=base if len(os.fsencode(base)) <= 16 else "/tmp"))
        # The folder is also Ray's HOME, which keeps a local Ray's token out of the user's.
        # Ray asks cloud metadata servers about the machine unless HOME holds this file. Trials get the real HOME back.
        (self.scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
        #: The server for packs' runners, and the pipe whose closing ends it.
        self.pack_server: tuple[subprocess.Popen[bytes], int] | None = None
        self.link, theirs = multiprocessing.Pipe()
        with theirs, (log := self.scratch / "output").open("ab") as output:
            self.log = log.open("rb")
            self.process = subprocess.Popen(
                [sys.executable, "-c", _MAIN, str(theirs.fileno()), str(self.scratch)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.scratch,
                env=self._joining() if joins else self._local(log, gpus),
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def start_pack_server(self) -> Path:
        """Returns its address. It has the environment that a worker with no GPU gives the runner of a pack."""
        settings = {"HOME": str(Path.home()), "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
        address, (their_end, lifeline) = self.scratch / "packs", os.pipe()
        with fork_server.listen(address) as listener, open(their_end), open(self.log.name, "ab") as output:
            process = subprocess.Popen(
                [sys.executable, "-c", _PACK_SERVER, str(listener.fileno()), str(their_end)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.scratch,
                env=self._environment() | settings,
                pass_fds=[listener.fileno(), their_end],
                start_new_session=True,
            )
        self.pack_server = process, lifeline
        return address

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

    def _local(self, log: Path, gpus: Sequence[str] | None) -> dict[str, str]:
        """The environment of a Ray of our own. It gets a token, which Ray 2.55 wouldn't make unasked."""
        visible = {} if gpus is None else {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
        return {"RAY_AUTH_MODE": "token"} | self._environment() | _LOCAL_SETTINGS | {LOG: str(log)} | visible

    def _joining(self) -> dict[str, str]:
        """The environment without credentials, which Tune would copy to its workers, and so into Ray's logs."""
        token = {"RAY_AUTH_TOKEN_PATH": str(token_file())} if token_file().exists() else {}
        own = {name: value for name, value in self._environment().items() if not name.startswith("AWS_")}
        return own | token | {"RAY_DEDUP_LOGS": "0", "RAY_COLOR_PREFIX": "0"}

    def stop(self) -> bytes:
        """Ends the process and its children, and gives what is left to read in `log`.

        It gets time to leave a cluster. A Ray of our own holds nothing that is worth the second that its end takes.
        """
        self.link.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(STOP_SECONDS if self.joins else 0)
        finally:
            _kill_group(self.process)
            if self.pack_server:
                server, lifeline = self.pack_server
                os.close(lifeline)
                _kill_group(server)
            shutil.rmtree(self.scratch, ignore_errors=True)
        with self.log:
            return self.log.read()


def _kill_group(leader: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader.pid, signal.SIGKILL)
    leader.wait()


def print_to_log() -> None:
    """In a local worker: all that it prints from now on, from C as well, goes straight to the log."""
    with open(os.environ[LOG], "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
