"""Several hosts on one machine, made of Linux namespaces, on a network that has no route outside.

Each namespace is held by a `cat` that reads a pipe from this process. However this process ends, the pipe closes,
and the kernel kills everything on the hosts.
"""

import contextlib
import functools
import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

SUBNET = "10.77.0"
RAY = str(Path(sys.executable).with_name("ray"))
RAY_PORT = 6379
# Where a host sees its own folder: short enough for Ray's sockets, and leaving no mount point behind.
DISK = "/dev/shm/disk"
RAY_SETTINGS = {
    # A killed host refuses each check at once, and is dead after 8 s. A slow one has 10 s to answer any of the eight.
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 10_000,
    "health_check_failure_threshold": 8,
    "enable_metrics_collection": False,
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
}
UNSHARE_HOST = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]


@functools.cache
def available():
    if not all(map(shutil.which, ["bash", "ip", "mount", "nsenter", "unshare"])):
        return False
    trial = "mount -t tmpfs tmpfs /dev/shm && ip link add switch type bridge && ip link add eth0 type veth"
    return subprocess.run([*UNSHARE_HOST, "bash", "-c", trial], capture_output=True).returncode == 0


class Network:
    """A switch. A command run behind `prefix` is on the switch itself, at `address`, and sees the caller's files."""

    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.address = f"{SUBNET}.1"
        self.token = secrets.token_hex(32)
        self.hosts = []

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "etc-hosts").write_text("127.0.0.1 localhost\n")
        setup = f"""
            ip link set lo up
            ip link add switch type bridge
            ip link set switch address 02:00:00:00:00:01  # or it would change as hosts join
            ip address add {self.address}/24 dev switch
            ip link set switch up
        """
        self._holder = _hold(["unshare", "--net"], setup)
        self.prefix = ["nsenter", f"--target={self._holder.pid}", "--net", "--"]
        return self

    def __exit__(self, *error):
        for host in self.hosts:
            host._remove()
        self._holder.communicate()

    def host(self, name, hide=()):
        """Adds a host, which sees an empty folder in place of each one in `hide`."""
        host = Host(self, name, len(self.hosts) + 2, hide)
        self.hosts.append(host)
        return host


class Host:
    """`home` and `temp` are the caller's paths to the host's HOME and TMPDIR. Ray's logs are under `temp`."""

    def __init__(self, network, name, number, hide):
        self.name = name
        self.address = f"{SUBNET}.{number}"
        self.ray_address = None
        self.folder = network.folder / name
        self.home, self.temp = self.folder / "home", self.folder / "tmp"
        self._processes = []

        self.temp.mkdir(parents=True)
        (self.home / ".ray").mkdir(mode=0o700, parents=True)
        (self.home / ".ray/auth_token").touch(mode=0o600)
        (self.home / ".ray/auth_token").write_text(network.token)
        (self.home / "ray_bootstrap_config.yaml").write_text("{}\n")
        # With no route outside, Ray finds a host's address by its name.
        with open(network.folder / "etc-hosts", "a") as names:
            names.write(f"{self.address} {name}\n")

        setup = f"""
            echo {shlex.quote(name)} > /proc/sys/kernel/hostname
            mount --bind {shlex.quote(str(network.folder / "etc-hosts"))} /etc/hosts
            mount -t tmpfs tmpfs /dev/shm
            mkdir {DISK}
            mount --bind {shlex.quote(str(self.folder))} {DISK}
            for path in {shlex.join(map(os.path.abspath, hide))}; do mount -t tmpfs tmpfs "$path"; done
            ip link set lo up
        """
        self._holder = _hold(UNSHARE_HOST, setup)
        (self._init,) = _children(self._holder.pid)
        self._pid_namespace = os.readlink(f"/proc/{self._init}/ns/pid")
        # Keeps the address alive after `kill`, so that it refuses connections instead of letting them time out.
        self._net_namespace = os.open(f"/proc/{self._init}/ns/net", os.O_RDONLY)
        self.prefix = ["nsenter", f"--target={self._init}", "--net", "--uts", "--pid", "--mount", "--"]

        port = f"port{number}"
        _ip(
            network, f"link add {port} type veth peer name eth0 netns {self._init}", f"link set {port} master switch up"
        )
        _ip(self, f"address add {self.address}/24 dev eth0", "link set eth0 up")

    @property
    def environment(self):
        """The caller's, less its settings for Ray, AWS and proxies. `prefix` alone does not apply it."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("RAY_", "AWS_", "XDG_")) and not name.lower().endswith("_proxy")
        }
        return inherited | {
            "HOME": f"{DISK}/home",
            "TMPDIR": f"{DISK}/tmp",
            "RAY_AUTH_MODE": "token",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",
        }

    def popen(self, command, env=None, cwd=None, **options):
        """Starts a command, by default in the host's home. `env` adds to `environment`, and None in it unsets."""
        environment = {name: value for name, value in (self.environment | (env or {})).items() if value is not None}
        # nsenter's own --wd would look the folder up outside the host, where nothing is hidden.
        chdir = ["env", f"--chdir={os.path.abspath(cwd or f'{DISK}/home')}"]
        process = _Process([*self.prefix, *chdir, *command], env=environment, **options)
        self._processes.append(process)
        return process

    def run(self, command, env=None, cwd=None, timeout=600, **options):
        """Runs a command to its end, and captures its output as text."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        with self.popen(command, env, cwd, **options) as process:
            try:
                output = process.communicate(timeout=timeout)
            finally:
                process.kill()
        return subprocess.CompletedProcess(command, process.returncode, *output)

    def pids(self, pattern=""):
        """The caller's ids for this host's processes whose command line contains `pattern`."""
        if self._holder.poll() is not None:
            return []  # a later host may have been given the same namespace id

        def matches(process):
            if os.readlink(process / "ns/pid") != self._pid_namespace:
                return False
            return pattern.encode() in (process / "cmdline").read_bytes().replace(b"\0", b" ")

        return [pid for pid in _find(matches) if pid != self._init]

    def start_ray(self, head=None, cpus=1, gpus=0, env=None):
        """Starts a head node, or a node that joins the host `head`. Ray's workers inherit `env`."""
        command = [RAY, "start", f"--node-ip-address={self.address}", f"--num-cpus={cpus}", f"--num-gpus={gpus}"]
        command += [f"--object-store-memory={80 * 2**20}", "--disable-usage-stats"]
        if head:
            command += [f"--address={head.ray_address}"]
        else:
            command += ["--head", f"--port={RAY_PORT}", "--include-dashboard=false", "--no-monitor"]
            command += [f"--system-config={json.dumps(RAY_SETTINGS)}"]
        # Not a pipe, which Ray's daemons could hold open.
        log = self.folder / "ray-start.log"
        with open(log, "w") as output:
            result = self.run(command, env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        if result.returncode:
            raise RuntimeError(f"Ray did not start on {self.name}:\n{log.read_text()}")
        self.ray_address = head.ray_address if head else f"{self.address}:{RAY_PORT}"

    def kill(self):
        """Kills every process of the host at once, for good."""
        if self._holder.poll() is not None:
            return
        os.kill(self._init, signal.SIGKILL)
        for process in self._processes:
            process.send_signal(signal.SIGCONT)  # a stopped nsenter would not reap its command
        self._holder.communicate()

    def _remove(self):
        self.kill()
        for process in self._processes:
            process.wait()
        os.close(self._net_namespace)


class _Process(subprocess.Popen):
    """`pid` is that of nsenter, which forks the command and ends as it does, but passes no signal on."""

    def send_signal(self, number):
        while self.poll() is None:
            commands = _children(self.pid)
            for pid in commands:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
            if number in (signal.SIGCONT, signal.SIGKILL):
                super().send_signal(signal.SIGCONT)  # nsenter stops itself when its command stops
            if commands:
                return


def _hold(unshare, setup):
    # With SIGCHLD ignored, the first process of a PID namespace leaves no zombies.
    script = f"set -e\n{setup}\necho ready\nexec env --ignore-signal=CHLD cat"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    holder = subprocess.Popen([*unshare, "bash", "-c", script], text=True, start_new_session=True, **pipes)
    if holder.stdout.readline() != "ready\n":
        raise RuntimeError(f"could not make a namespace: {holder.communicate()[1]}")
    return holder


def _ip(place, *commands):
    subprocess.run([*place.prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _children(parent):
    return _find(lambda process: f"\nPPid:\t{parent}\n".encode() in (process / "status").read_bytes())


def _find(matches):
    pids = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if matches(process):
                pids.append(int(process.name))
    return pids
