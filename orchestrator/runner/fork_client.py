"""Takes the place of a Python command, and has a fork server run that command.

    python -I -S fork_client.py SOCKET ARGUMENT...

It ends when the fork does, with the status that a shell would give, and the fork is killed if this process is. If no
server takes the command, this process becomes `python ARGUMENT...`. It must start fast, so it imports nothing of ours.
"""

import marshal
import os
import resource
import signal
import socket
import sys

ACCEPTED = b"+"


def _hand_over(address: str, arguments: list[str]) -> tuple[socket.socket, list[int]]:
    """Returns the link to the server and the descriptors that the fork now has. It raises OSError if there is none."""
    descriptors = [int(name) for name in os.listdir("/proc/self/fd") if os.path.exists(f"/proc/self/fd/{name}")]
    link = socket.socket(socket.AF_UNIX)
    link.connect(address)
    socket.send_fds(link, [b"."], descriptors)
    with open("/proc/self/oom_score_adj") as oom_score:
        request = {
            "arguments": arguments,
            "descriptors": descriptors,
            "environment": dict(os.environ),
            "folder": os.getcwd(),
            "leads_session": os.getsid(0) == os.getpid(),
            "niceness": os.nice(0),
            "oom_score": oom_score.read(),
            "file_limits": resource.getrlimit(resource.RLIMIT_NOFILE),
        }
    link.sendall(marshal.dumps(request))
    if link.recv(1) != ACCEPTED:
        raise ConnectionRefusedError
    return link, descriptors


def main() -> None:
    address, *arguments = sys.argv[1:]
    try:
        link, descriptors = _hand_over(address, arguments)
    except OSError:
        os.execv(sys.executable, [sys.executable, *arguments])
    for descriptor in descriptors:
        os.close(descriptor)
    status = link.recv(1)
    os._exit(status[0] if status else 128 + signal.SIGKILL)


if __name__ == "__main__":
    main()
