"""scripts/install, with Pythons that pretend to be other versions on other machines, and whose pip only takes notes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
STAND_IN = """#!/bin/sh
[ "$1" = -I ] && shift
case "$1 $2" in
  "-m venv")
    mkdir -p "$3/bin" && touch "$3/pyvenv.cfg" && ln -s "{path}" "$3/bin/python" || exit
    [ -z "$NO_ENSUREPIP" ] && mkdir -p "$3/lib/python/site-packages/pip-1.dist-info" ;;
  "-m pip")
    echo "{version}" >> pip.log && echo "$*" >> pip-arguments.log
    [ -z "$PIP_FAILS" ] && mkdir -p "${{0%/bin/*}}/lib/python/site-packages/ray-1.dist-info" ;;
  "-c import pip") [ -d "${{0%/bin/*}}/lib/python/site-packages/pip-1.dist-info" ] ;;
  *) exec "{real}" -S -c "{pretence}
$2" ;;
esac
"""


def python(version, system="Linux", machine="x86_64", release="2.36", library="glibc"):
    pretence = f"import platform as p, sys, sysconfig; sysconfig.get_config_vars(); p.system = lambda: {system!r}"
    pretence += f"; p.machine = lambda: {machine!r}; p.mac_ver = lambda: [{release!r}]"
    pretence += f"; p.libc_ver = lambda: {(library, release)!r}; sys.implementation.cache_tag = {version[:4]!r}"
    pretence += f"; sys.version_info = {tuple(map(int, version.split('.')))}"
    path = Path(f"python {version}").absolute()
    path.write_text(STAND_IN.format(path=path, version=version, real=sys.executable, pretence=pretence))
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def install(tmp_path, monkeypatch):
    (clone := tmp_path / "a clone/scripts").mkdir(parents=True)
    monkeypatch.chdir(clone.parent)
    for name in ("scripts/install", "scripts/catsweep", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, name)

    def install(*command, **variables):
        Path("pip.log").write_text(""), Path("pip-arguments.log").write_text("")
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", **variables}
        ended = subprocess.run(command or ["scripts/install"], env=environment, capture_output=True, text=True)
        return ended.returncode, Path("pip.log").read_text().split(), ended.stderr

    return install


@pytest.mark.parametrize(
    "found",
    [
        ("3.15.0",),
        ("3.10.9",),
        ("3.14.1",),
        ("3.12.1", "Darwin", "x86_64", "15.1"),
        ("3.12.1", "Darwin", "arm64", "13.6"),
        ("3.12.1", "Linux", "x86_64", "2.17"),
        ("3.12.1", "Linux", "x86_64", "", ""),
    ],
    ids=" ".join,
)
def test_it_says_what_is_supported_before_it_makes_anything(install, found):
    status, installs, said = install(PYTHON=python(*found))
    assert (status, installs, os.path.exists(".venv")) == (2, [], False)
    assert f"is CPython {found[0]} on" in said and "3.11 to 3.14" in said and "Apple silicon" in said


@pytest.mark.parametrize("found", [("3.14.2", "Darwin", "arm64", "26.0"), ("3.11.0", "Linux", "aarch64", "2.28")])
def test_it_installs_once(install, found):
    assert install(PYTHON=python(*found))[:2] == (0, [found[0]])
    assert install() == install(PYTHON=python(*found)) == (0, [], "")


def test_python_repairs_what_an_unsupported_one_left(install):
    subprocess.run([bad := python("3.15.0"), "-m", "venv", ".venv"], check=True)
    os.symlink(bad, "../python3")
    assert install()[:2] == (2, [])
    assert install(PYTHON=python("3.12.1"))[:2] == (0, ["3.12.1"])
    assert install() == (0, [], "")


@pytest.mark.parametrize("fault", ["NO_ENSUREPIP", "PIP_FAILS", "gone", "another"])
def test_an_environment_that_is_half_made_or_has_the_wrong_python_is_made_again(install, fault):
    status = install(PYTHON=(first := python("3.11.7")), **{fault: "1"})[0]
    assert bool(status) == fault.isupper()
    if fault == "gone":
        os.unlink(first), os.symlink(python("3.12.1"), "../python3")
    assert install(**{} if fault == "gone" else {"PYTHON": python("3.12.1")})[:2] == (0, ["3.12.1"])


def test_a_wrong_python_costs_no_environment_and_a_remade_one_keeps_its_ray(install):
    install(PYTHON=python("3.11.7"), CATSWEEP_RAY="2.55.1")
    assert install(PYTHON=python("3.15.0"))[0] == 2 and "does not run" in install(PYTHON="nothing")[2]
    assert install() == (0, [], "")
    install(PYTHON=python("3.12.1"))
    assert "ray==2.55.1" in Path(".venv/constraints.txt").read_text()


def pip_calls():
    return [line.split()[2:] for line in Path("pip-arguments.log").read_text().splitlines()]


def test_the_main_jobs_command_installs_no_development_tools_and_keeps_those_that_are_there(install):
    install("scripts/catsweep", PYTHON=python("3.11.7"))
    assert [call[-1] for call in pip_calls()] == ["clone"]
    assert install("scripts/catsweep")[1] == []
    install()
    assert [call[-1] for call in pip_calls()] == ["clone[dev]"]
    assert install("scripts/catsweep")[1] == install()[1] == []
    assert install("scripts/install", "--dev")[:2] == (2, [])


def pinned_torch(folder):
    (pin,) = (line for line in Path(folder, "constraints.txt").read_text().splitlines() if line.startswith("torch=="))
    return pin


@pytest.mark.parametrize("build", ["cu126", "cpu", "rocm7.1"])
def test_a_build_of_torch_comes_from_its_own_index_and_the_choice_stays(install, build):
    assert install(PYTHON=python("3.11.7"), CATSWEEP_TORCH=build)[0] == 0
    assert install() == (0, [], "")
    assert install(CATSWEEP_RAY="2.55.1")[0] == 0
    (call,) = pip_calls()
    assert f"--extra-index-url=https://download.pytorch.org/whl/{build}" in call
    assert pinned_torch(".venv") == f"{pinned_torch(ROOT)}+{build}"


@pytest.mark.parametrize(("first", "second"), [("", "cu126"), ("cu126", "")])
def test_another_build_first_removes_torch_and_its_libraries(install, first, second):
    install(PYTHON=python("3.11.7"), CATSWEEP_TORCH=first)
    for package in ("torch-2.13.0", "torchmetrics-1", "nvidia_cudnn_cu13-9", "nvidia_ml_py-13"):
        Path(f".venv/lib/python/site-packages/{package}.dist-info").mkdir()
    assert install(CATSWEEP_TORCH=second)[0] == 0
    removal, installation = pip_calls()
    assert removal == ["uninstall", "--quiet", "--yes", "nvidia_cudnn_cu13", "torch"]
    assert installation[0] == "install" and any("index" in word for word in installation) == bool(second)
    assert pinned_torch(".venv").partition("+")[2] == second


def test_a_build_that_is_misspelt_or_cannot_be_fetched_is_not_remembered(install):
    install(PYTHON=python("3.11.7"))
    status, installs, said = install(CATSWEEP_TORCH="12.6")
    assert (status, installs, "such as cu126" in said) == (2, [], True)
    assert install(CATSWEEP_TORCH="cu999", PIP_FAILS="1")[0] == 1
    assert install()[:2] == (0, ["3.11.7"]) and pinned_torch(".venv") == pinned_torch(ROOT)


def test_an_environment_that_a_user_has_filled_is_not_removed(install):
    subprocess.run([python("3.15.0"), "-m", "venv", "own"], check=True)
    (package := Path("own/lib/python/site-packages/theirs-1.dist-info")).mkdir()
    status, _, said = install(PYTHON=python("3.12.1"), CATSWEEP_VENV="own")
    assert (status, package.exists(), "left alone" in said) == (2, True, True)
