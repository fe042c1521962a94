"""Runs the tests marked `cuda` that need no Ray, for `gpu.py`."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path

#: Compiling every idiom takes about half an hour of processor time. `scripts/test -m cuda` does that too.
SELECTION = ["-m", "cuda and not ray", "-k", "not compiled_for_a_gpu"]
#: Other tests import Ray as they are collected.
PLACES = ["tests/orchestrator/test_on_a_gpu.py", "tests/trainables"]
_RESULT = re.compile(r"\[gw\d+\] \[ *\d+%\] ([A-Z]+) (.+?)\s*$")


def run_checks(seconds: float, record: Callable[..., None]) -> bool:
    """Returns whether all have passed in that time."""
    workers = max(1, min(12, (os.cpu_count() or 1) * 3 // 4))
    root = Path(__file__).parents[1]
    command = [sys.executable, "-m", "pytest", "-v", "--tb=short", f"-n{workers}", "--dist=worksteal", *SELECTION]
    outcomes: Counter[str] = Counter()
    report: list[str] = []
    with subprocess.Popen([*command, *PLACES], cwd=root, stdout=subprocess.PIPE, text=True, process_group=0) as tests:
        alarm = threading.Timer(seconds, os.killpg, (tests.pid, signal.SIGKILL))
        alarm.start()
        try:
            for line in tests.stdout or ():
                if result := _RESULT.match(line):
                    outcomes[result[1].lower()] += 1
                    record(check=result[2], outcome=result[1].lower())
                elif report or re.match("=+ (FAILURES|ERRORS)", line):
                    report.append(line)
            tests.wait()
        finally:
            alarm.cancel()
            if tests.returncode is None:
                os.killpg(tests.pid, signal.SIGKILL)
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()) or "none has run"
    late = ". The time limit was reached before the rest could run" if tests.returncode == -signal.SIGKILL else ""
    print(f"{''.join(report)}\nCUDA checks: {counts}{late}", flush=True)
    return tests.returncode == 0
