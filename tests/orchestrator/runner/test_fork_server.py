"""A command that a fork server runs must behave as it does in a new Python."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from commands import alive, wait_until

from catsweep.orchestrator.runner import fork_server, forking, pack_server
from catsweep.trainables.trainable import Trainable
from catsweep.trainables.user_code.importer import Module
from catsweep.trainables.user_code.source import Source

pytestmark = pytest.mark.skipif(not forking.IS_SAFE, reason="forks are for Linux")

SERVER = """
import socket, sys
from catsweep.orchestrator.runner import fork_server
sys.is_served = True
{imports}
fork_server.serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]), lambda arguments: "no" not in arguments)
"""
IS_SERVED = "-c", "import sys; print(hasattr(sys, 'is_served'))"
OBSERVER = """
import json, os, resource, sys
sys.stdout.reconfigure(encoding="utf-16")
sys.stdout.reconfigure(encoding="utf-8")
print(json.dumps({
    "name": __name__,
    "arguments": sys.argv,
    "path": sys.path[0],
    "environment": dict(os.environ),
    "folder": os.getcwd(),
    "input": input(),
    "files": [os.pread(int(number), 9, 0).decode() for number in sys.argv[1:]],
    "descriptors": sorted(os.listdir("/proc/self/fd")),
    "leads_session": os.getsid(0) == os.getpid(),
    "niceness": os.nice(0),
    "oom_score": open("/proc/self/oom_score_adj").read(),
    "file_limits": resource.getrlimit(resource.RLIMIT_NOFILE),
}))
print(hasattr(sys, "is_served"), file=sys.stderr)
"""


@contextmanager
def serving(imports=""):
    """Gives the start of a command that goes to the server."""
    their_end, lifeline = os.pipe()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, tempfile.TemporaryFile() as log:
        with fork_server.listen(address := Path(folder, "socket")) as listener, open(their_end):
            descriptors = listener.fileno(), their_end
            command = [sys.executable, "-c", SERVER.format(imports=imports), *map(str, descriptors)]
            server = subprocess.Popen(command, stdout=log, pass_fds=descriptors, env=os.environ | {"ITS_OWN": "1"})
        yield [sys.executable, *fork_server.client_arguments(address)]
        os.close(lifeline)
        assert server.wait(60) == 0


@pytest.fixture(scope="module")
def client():
    with serving("import numpy.random") as command:
        yield command


def printed(*command):
    return subprocess.check_output(command, text=True).strip()


@pytest.mark.parametrize("is_script", [False, True])
def test_a_fork_has_what_a_new_python_would_inherit(client, is_script, write):
    arguments = [str(write("scripts/observer.py", OBSERVER))] if is_script else ["-c", OBSERVER]
    shell = 'exec 3<a 4<b 5<c 9<d; ulimit -Sn 99; echo 321 >/proc/self/oom_score_adj; exec nice -n 3 "$@" 3 4 5 9'
    for name in "abcd":
        write(name, name)
    plain, forked = (
        subprocess.run(
            ["sh", "-c", shell, "sh", *start, *arguments],
            input="typed\n",
            capture_output=True,
            text=True,
            env=os.environ | {"GIVEN": "é"},
            start_new_session=is_script,
        )
        for start in ([sys.executable], client)
    )
    assert (plain.stderr, forked.stderr) == ("False\n", "True\n")
    assert json.loads(forked.stdout) == json.loads(plain.stdout)
    assert json.loads(forked.stdout)["files"] == list("abcd")


@pytest.mark.parametrize(
    ("code", "status"),
    [("pass", 0), ("raise SystemExit(43)", 43), ("1 / 0", 1), ("import os; os.kill(os.getpid(), 9)", 128 + 9)],
)
def test_the_client_ends_with_the_status_that_a_shell_gives(client, code, status):
    assert subprocess.run([*client, "-c", code], capture_output=True).returncode == status


def test_a_fork_is_killed_with_its_client(client):
    code = "import os, time; print(os.getpid()); time.sleep(600)"
    with subprocess.Popen([*client, "-c", code], stdout=subprocess.PIPE) as process:
        fork = int(process.stdout.readline())
        assert fork != process.pid
        process.send_signal(signal.SIGKILL)
    wait_until(lambda: not alive(fork))


def test_each_fork_draws_its_own_numbers(client):
    code = "import random, numpy; print(random.random(), numpy.random.rand())"
    assert len({number for _ in range(2) for number in printed(*client, "-c", code).split()}) == 4


def test_a_command_that_is_not_served_gets_a_new_python(client, tmp_path):
    assert printed(*client, *IS_SERVED) == "True"
    assert printed(*client, *IS_SERVED, "no") == printed(*client, "-O", *IS_SERVED) == "False"
    assert printed(sys.executable, *fork_server.client_arguments(tmp_path / "gone"), *IS_SERVED) == "False"


@pytest.mark.parametrize(
    "imports",
    [
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "file = open(sys.executable)",
    ],
)
def test_a_server_whose_imports_leave_a_thread_or_a_file_serves_nothing(imports):
    with serving(imports) as command:
        assert printed(*command, *IS_SERVED) == "False"


@pytest.mark.parametrize(
    ("module", "text", "is_served"),
    [
        ("model", '"""A model."""\nimport math, numpy as np\nfrom torch import nn\nimport einops', True),
        ("model", "import os\nos.environ['MKL_CBWR'] = 'COMPATIBLE'\nimport torch", False),
        ("model", "import isaacgym, torch", False),
        ("model", "import settings\nimport torch", False),
        ("package.model", "import torch", False),
    ],
)
def test_code_that_may_act_before_it_imports_torch_gets_a_new_python(module, text, is_served):
    source = Source(modules={module: Module("model.py", text)})
    assert pack_server.may_serve(Trainable("name", "version", module, "Model", True, source)) == is_served
