"""The rules of docs/architecture.md on what may import what."""

import ast
import graphlib
import importlib.util
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ["analysis", "orchestrator", "search_spaces", "trainables"]
#: Who may import each library. The runner's two stand-ins import Ray only for code of the user's that does.
OWNERS = {
    "ray": ("orchestrator.executors.tune.", "orchestrator.runner.tune_scripts.", "orchestrator.runner.tune_session."),
    "optuna": ("orchestrator.search.",),
    "click": ("orchestrator.cli.",),
    "torch": ("trainables.",),
    "pyarrow": ("analysis.",),
}
#: What each room of the orchestrator may import of the others.
ROOMS = {
    "plan": set(),
    "redaction": set(),
    "streams": set(),
    "runner": set(),
    "worker": {"plan", "runner"},
    "lookup": {"runner"},
    "trained_models": {"runner", "worker"},
    "executors": {"plan", "runner", "worker", "redaction"},
    "driver": {"plan", "worker", "executors", "redaction"},
    "search": {"plan", "driver"},
    "prepare": {"plan", "runner", "driver", "search", "worker", "trained_models"},
    "api": {"plan", "executors", "driver", "prepare", "lookup", "trained_models", "streams"},
    "cli": {"plan", "runner", "executors", "driver", "worker", "prepare", "lookup", "api", "streams"},
    "__init__": {"api", "driver", "executors", "trained_models"},
}
#: `plan` needs no more of the standard library than this, none of which reaches a file, a clock or a process.
PURE = {"collections", "dataclasses", "itertools", "math", "sys", "typing"}

#: A module is named by its path, as in analysis.store.__init__.
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text(encoding="utf-8"))
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
}


def names_imported(module):
    """Also inside functions."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = f"catsweep.{module.rpartition('.')[0]}"
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def module_of(name):
    """The module of ours that holds a name."""
    name = name.removeprefix("catsweep.")
    outer = name.rpartition(".")[0]
    return next(module for module in (name, f"{name}.__init__", outer, f"{outer}.__init__") if module in TREES)


NAMES = {module: set(names_imported(module)) for module in TREES}
OURS = {module: {module_of(n) for n in names if n.startswith("catsweep.")} for module, names in NAMES.items()}
LIBRARIES = {module: {name.split(".")[0] for name in names} - {"catsweep"} for module, names in NAMES.items()}


@pytest.mark.parametrize("library", OWNERS)
def test_a_library_is_imported_by_its_owners_alone(library):
    importers = [module for module in TREES if library in LIBRARIES[module]]
    assert importers
    assert [module for module in importers if not f"{module}.".startswith(OWNERS[library])] == []


def test_only_the_orchestrator_imports_other_packages():
    crossings = {(module.split(".")[0], other.split(".")[0]) for module in TREES for other in OURS[module]}
    assert {importer for importer, imported in crossings if importer != imported} == {"orchestrator"}


def test_each_room_of_the_orchestrator_keeps_to_its_imports():
    own = [module for module in TREES if module.startswith("orchestrator.")]
    assert {module.split(".")[1] for module in own} == ROOMS.keys()
    for module in own:
        room = module.split(".")[1]
        assert {other.split(".")[1] for other in OURS[module] if other in own} - {room} <= ROOMS[room], module
    assert len(list(ROOT.glob("orchestrator/*.py"))) <= 8


def test_only_the_launch_function_picks_an_executor():
    kinds = "orchestrator.executors.tune.executor", "orchestrator.executors.inline"
    assert {module for module in TREES if not OURS[module].isdisjoint(kinds)} == {"orchestrator.api"}


def test_the_plan_is_pure():
    for module in (module for module in TREES if module.startswith("orchestrator.plan.")):
        assert LIBRARIES[module] <= PURE, module
        assert not [name for name in NAMES[module] if name.endswith(".Storage")], module


def test_no_imports_form_a_cycle_among_modules_or_among_the_rooms_of_any_folder():
    """An import counts between the two files or folders at which the paths of its modules part."""
    graph = defaultdict(set)
    for module in TREES:
        for other in OURS[module] - {module}:
            ours, theirs = module.split("."), other.split(".")
            depth = next(i for i, (a, b) in enumerate(zip(ours, theirs, strict=False), 1) if a != b)
            graph[".".join(ours[:depth])].add(".".join(theirs[:depth]))
    graphlib.TopologicalSorter(graph).prepare()  # raises CycleError, which names the cycle
    assert "orchestrator.plan" in graph["orchestrator.driver"]


def test_no_class_name_is_defined_twice():
    homes = defaultdict(list)
    for module, tree in TREES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(module)
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import catsweep.orchestrator.cli", {"torch", "ray", "numpy", "pydantic"}),
        (
            "import catsweep.orchestrator.runner.serving",
            {"torch", "ray", "numpy", "pydantic", "pyarrow", "threading", "random"},
        ),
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
