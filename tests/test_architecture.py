"""The rules of docs/architecture.md on what may import what."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ["analysis", "orchestrator", "search_spaces", "trainables"]
OWNERS = {"ray": "orchestrator", "optuna": "orchestrator", "torch": "trainables", "pyarrow": "analysis"}


def imports(path):
    package = ".".join(["catsweep", *path.relative_to(ROOT).parts[:-1]])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", PACKAGES)
def test_each_package_keeps_to_its_imports(package):
    found = {(path.name, name) for path in (ROOT / package).rglob("*.py") for name in imports(path)}
    assert found
    for file, name in found:
        top, *rest = name.split(".")
        assert OWNERS.get(top, package) == package, f"{file} imports {name}"
        assert top != "catsweep" or package in ("orchestrator", rest[0]), f"{file} imports {name}"


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import catsweep.orchestrator.cli", {"torch", "ray", "numpy", "pydantic"}),
        (
            "from catsweep.orchestrator import launch; launch('catlpn/ablation', dry_run=True)",
            {"torch", "ray", "scipy", "pandas"},
        ),
    ],
)
def test_help_and_planning_import_nothing_heavy(code, absent, tmp_path):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    modules = set(subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.split())
    assert "catsweep.orchestrator" in modules
    assert not modules & absent
