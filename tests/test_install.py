"""The package as users get it: outside the checkout, beside an analysis.py of their own."""

import shutil
import site
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]


def run(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_every_package_of_the_source_is_shipped():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = [file.parent for top in listed["package-dir"].values() for file in (ROOT / top).rglob("__init__.py")]
    assert set(listed["packages"]) == {".".join(["catsweep", *folder.relative_to(ROOT).parts]) for folder in folders}


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.thorough)])
def test_a_shipped_sweep_launches_from_an_installed_copy(source, tmp_path):
    project, venv, work = tmp_path / "project", tmp_path / "venv", tmp_path / "my work"
    left_out = shutil.ignore_patterns(".*", "build", "results", "*.egg-info", "__pycache__", "*venv*")
    shutil.copytree(ROOT, project, ignore=left_out)
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", tmp_path, project)
        target = next(tmp_path.glob("catsweep-*.whl"))
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for command in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
            run(*git, *command, cwd=project)
        target = f"git+{project.as_uri()}"

    # The new environment borrows this one's libraries, but not its editable catsweep, whose hook is a .pth file.
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    packages = next(venv.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    run(venv / "bin/python", "-m", "pip", "install", *OFFLINE, "--ignore-installed", target)
    shutil.rmtree(project)

    work.mkdir()
    for name in ("analysis", "trainables", "orchestrator"):
        (work / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    where = run(venv / "bin/python", "-c", "import catsweep.analysis as a; print(a.__file__)", cwd=work)
    assert where.startswith(str(packages))
    assert (packages / "catsweep/trainables/models/renderer/doubling.cpp").is_file()
    smaller = ["--set", "params.epochs=1", "--set", "params.train_examples=256"]
    table = run(venv / "bin/catsweep", "launch", "catlpn/ablation", *smaller, cwd=work)
    assert "| Sequential VAE |" in table
    assert pd.read_parquet(work / "results/catlpn/ablation/quick/runs.parquet")["status"].tolist() == ["done"] * 25
    if source == "wheel":  # the page needs its template
        run(venv / "bin/catsweep", "report", "results", "--metrics", "test_chain_acc_2", "--out", "report", cwd=work)
        assert "Sequential VAE" in (work / "report/index.html").read_text(encoding="utf-8")
