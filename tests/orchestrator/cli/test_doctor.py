"""`catsweep doctor`, as a command. `tests/trainables/test_checkup.py` has its training."""

import os
import re

import pytest
from commands import catsweep

from catsweep.orchestrator.cli import doctor_checks

#: Takes the place of the training and of the launch, in each of the doctor's processes.
PARTS = """
    import os, sys, types
    def sound(*arguments):
        yield "all", "ok", "sees " + repr(os.environ["CUDA_VISIBLE_DEVICES"])
    def on_the_gpu():
        yield from sound()
        if os.environ["CUDA_VISIBLE_DEVICES"] == "5":
            os.abort()
    for name in ("catsweep.trainables.checkup.modes", "catsweep.orchestrator.cli.doctor_checks"):
        sys.modules[name] = types.SimpleNamespace(on_the_cpu=sound, on_the_gpu=on_the_gpu, on_ray=sound)
"""


@pytest.mark.ray
@pytest.mark.slow
def test_it_tries_the_cpu_and_ray_and_names_a_missing_compiler(write, tmp_path):
    result = catsweep("doctor", CXX="no-such-compiler", CUDA_VISIBLE_DEVICES="")
    verdicts = dict(re.findall(r"^  (.+?) +(ok|skipped|FAILED) ", result.stdout, re.MULTILINE))
    sound = dict.fromkeys(["torch", "alone", "packed", "recorded", "launch"], "ok")
    assert verdicts == sound | {"C++ compiler": "FAILED", "device": "skipped"}, result.stdout + result.stderr
    assert "It needs a C++ compiler" in result.stdout and result.stdout.endswith("To fix: CPU (C++ compiler).\n")
    assert (result.returncode, os.listdir(tmp_path)) == (1, [])


@pytest.mark.parametrize(
    ("gpus", "status", "verdict"), [("2,3", 0, "Nothing needs fixing."), ("5,2", 1, "To fix: GPU 5 (the rest).")]
)
def test_each_gpu_has_a_process_whose_crash_spares_the_others(write, tmp_path, monkeypatch, cli, gpus, status, verdict):
    write("sitecustomize.py", PARTS), monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    monkeypatch.setattr(doctor_checks, "installed_gpus", lambda: 8)
    result = cli("doctor")
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (status, verdict)
    assert re.findall("sees '(.*)'", result.stdout) == ["", "", *gpus.split(",")]
    assert ("got the signal 6" in result.stdout) == bool(status)


def test_a_ray_that_does_not_start_is_named_with_the_way_around_it(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError("no space left")

    monkeypatch.setattr("catsweep.orchestrator.executors.tune.executor.RayProcess", refuse)
    (found,) = doctor_checks.on_ray(str(tmp_path))
    assert found.is_fault and "no space left" in found.detail and "--no-ray" in found.detail
