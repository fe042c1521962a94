"""Starts Ray here, or joins a running cluster and says plainly why that fails."""

import os
import socket
import time
from collections.abc import Callable
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

import ray
from ray.exceptions import AuthenticationError

from ....search_spaces import InputError
from ....search_spaces.cluster import Cluster
from ...plan.devices import Devices, Machine
from ...runner import fork_server, forking, obstacles
from ..hardware import this_machine
from . import ray_patches, versions

OBJECT_STORE_BYTES = 200 * 2**20  # only jobs pass through it
CONNECT_SECONDS = 3.0

_START = "Start one with `ray start --head`, or write `address: local`."


def start_here(cluster: Cluster, scratch: str, link: Connection) -> Devices:
    """`link` leads to the launch, and only this process may hold it."""
    ray_patches.skip_side_processes()
    if not versions.range_notices():  # this one can't be tried without starting Ray
        ray_patches.hasten_raylet(_start_fork_server(Path(scratch, "workers"), link))
    ray.init(
        address="local",
        include_dashboard=False,
        log_to_driver=False,
        object_store_memory=OBJECT_STORE_BYTES,
        _temp_dir=scratch,
    )
    found = ray.cluster_resources()
    return this_machine(Machine(int(found.get("CPU", 0)), int(found.get("GPU", 0)), found.get("memory", 0)), cluster)


def _start_fork_server(address: Path, link: Connection) -> list[str]:
    """Forks this process, which has imported all that Ray's workers need. It returns the client's arguments."""
    if not forking.IS_SAFE or versions.installed() < versions.FORKS_WORKERS or obstacles.has_threads():
        return []
    import_module("pydantic.v1")  # Ray would in each of them, as it first serialises something
    their_end, lifeline = os.pipe()  # it stays open for as long as this process lives
    with fork_server.listen(address) as listener:
        if not os.fork():
            link.close()
            os.close(lifeline)
            fork_server.serve(listener, their_end, ray_patches.has_no_runtime_env)
    os.close(their_end)
    return fork_server.client_arguments(address)


def join(address: str, wait: float, is_called_off: Callable[[float], bool]) -> None:
    """`wait` is for a head that is still starting, too. `is_called_off` takes a time to wait for that."""
    deadline = time.monotonic() + wait
    while True:
        try:
            return _join(address)
        except ConnectionError as error:
            if time.monotonic() >= deadline or is_called_off(1):
                raise InputError(str(error)) from None


def _join(address: str) -> None:
    head = ray_patches.find_head() if address == "auto" else address
    if head is None:
        raise ConnectionError(f"`address: auto` finds no Ray cluster on this machine or in RAY_ADDRESS. {_START}")
    host, _, port = head.rpartition(":")
    try:
        if port.isdigit():  # Ray itself would try for minutes
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except OSError as error:
        raise ConnectionError(f"no Ray cluster answers at {head} ({error.strerror or error}). {_START}") from None
    if not ray_patches.has_node():
        raise ConnectionError(
            f"this machine is not a node of the Ray cluster at {head}. Launch on its head node, or first add this "
            f"machine as a node that trains nothing: ray start --address={head} --num-cpus=0 --num-gpus=0"
        )
    try:
        ray.init(address=head)
    except (AuthenticationError, RuntimeError, ValueError, OSError) as error:
        # Ray 2.55 raises a ConnectionError, whose cause quotes the real one.
        if isinstance(error, AuthenticationError) or AuthenticationError.__name__ in str(error.__cause__):
            raise InputError(_about_the_token(head)) from None
        raise InputError(f"the Ray cluster at {head} can't be joined: {error}") from None


def _about_the_token(head: str) -> str:
    """Says why the cluster refused this process's token, or its lack of one."""
    mode = os.environ.get("RAY_AUTH_MODE")
    if mode == "disabled":
        return f"the Ray cluster at {head} requires a token. Set RAY_AUTH_MODE=token."
    given = next((name for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH") if os.environ.get(name)), None)
    source = os.environ[given] if given == "RAY_AUTH_TOKEN_PATH" else given
    problem = f"the Ray cluster at {head} refuses the token in {source}." if given else "there is no Ray token."
    advice = (
        "Put the cluster's token in ~/.ray/auth_token or RAY_AUTH_TOKEN. If it has none, set RAY_AUTH_MODE=disabled."
    )
    older = "" if mode else " Older versions of Ray send a token only with RAY_AUTH_MODE=token."
    return f"{problem} {advice}{older}"
