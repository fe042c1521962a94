"""The process that holds Ray Tune. It takes commands from a launch through a socket, and sends back messages."""

import os
import shutil
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

import ray

from ....search_spaces import InputError
from ...runner import collector
from . import desk, ray_patches, versions
from .connecting import join, start_here
from .nodes import Nodes
from .ray_process import Setup


def serve(link: Connection, scratch: str) -> None:
    collector.release()
    setup: Setup = link.recv()
    nodes = None
    if setup.cluster.address is None:
        devices = start_here(setup.cluster, scratch, link)
    else:
        join(setup.cluster.address, setup.cluster.wait, is_called_off=link.poll)
        nodes = Nodes(setup)
        nodes.check_all()
        if nodes.unfit:
            raise InputError("\n".join(sorted(nodes.unfit.values())))
        devices = nodes.devices()
    ray_patches.patch_tune()
    link.send([devices, *versions.range_notices(), *ray_patches.take_notices(), *(nodes.notices() if nodes else ())])

    with suppress(desk.LaunchGone):
        desk.run_trials(link, setup, nodes, scratch)


def main() -> None:
    link, scratch = Connection(int(sys.argv[1])), sys.argv[2]
    try:
        with suppress(EOFError, BrokenPipeError, ConnectionResetError):
            try:
                serve(link, scratch)
            except InputError as error:
                link.send([error])
    finally:
        ray.shutdown()
        shutil.rmtree(scratch, ignore_errors=True)
    # This process leads a group, and the launch that would end it may have been killed. Ray's agents would stay for
    # up to a minute, and Python takes a third of a second to unload Ray.
    os.killpg(os.getpid(), signal.SIGKILL)
