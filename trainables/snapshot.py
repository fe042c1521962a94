"""Follows a trainable's imports to all of the user's own code."""

import ast
import functools
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from .importer import Module, is_installed
from .source import Source

#: Workers need these as they are, even where one is installed from a checkout.
RESERVED = sys.stdlib_module_names | {"catsweep", "numpy", "ray", "torch"}


def locate(roots: Sequence[Path], name: str) -> Path | None:
    """The file of a module, below the first root that has it."""
    stems = [root.joinpath(*name.split(".")) for root in roots]
    paths = [path for stem in stems for path in (stem / "__init__.py", stem.parent / f"{stem.name}.py")]
    return next((path for path in paths if path.is_file()), None)


def snapshot(roots: tuple[Path, ...], entry: str, installed: bool, extended: Sequence[Path] = ()) -> Source:
    """What lies beside an `installed` package is other people's libraries. The code adds `extended` to the path."""
    elsewhere = functools.cache(functools.partial(_own_roots, extended))
    modules: dict[str, Module] = {}
    libraries = set()
    waiting, seen = [entry], set()
    while waiting:
        name = waiting.pop()
        if not name or name in seen:
            continue
        seen.add(name)
        (top, _, _), (parent, _, last) = name.partition("."), name.rpartition(".")
        waiting.append(parent)
        near = roots if not installed or top == entry.partition(".")[0] else ()
        if last == "*":
            folders = (root.joinpath(*parent.split(".")) for root in (*near, *elsewhere(top)))
            waiting += [f"{parent}.{path.stem}" for folder in folders for path in folder.glob("*.py")]
        elif path := locate(near, name) or (None if locate(near, top) else locate(elsewhere(top), name)):
            modules[name] = Module(str(path), importlib.util.decode_source(path.read_bytes()))
            waiting += _imports(ast.parse(modules[name].text, path), name if path.name == "__init__.py" else parent)
        else:
            libraries.add(top)
    tops = {name.partition(".")[0] for name in modules}
    return Source(() if installed else roots, modules, frozenset(libraries - tops))


def _own_roots(extended: Sequence[Path], top: str) -> list[Path]:
    """Where Python finds a module that no package manager has copied: on PYTHONPATH, say, or an editable install."""
    spec = None
    if top not in RESERVED:
        with suppress(ImportError, ValueError):
            spec = importlib.machinery.PathFinder.find_spec(top, list(map(str, extended)))
            spec = spec if spec and spec.origin else importlib.util.find_spec(top) or spec
    places = (spec.submodule_search_locations or filter(None, [spec.origin])) if spec else ()
    return [root for place in places if not is_installed(root := Path(place).absolute().parent)]


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Every name that could be a module. `from a import b` may mean the module a.b, and "a.*" is any module of a."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level) if package or not level:
                base = importlib.util.resolve_name("." * level + (module or ""), package)
                yield from (base if alias.name == "*" else f"{base}.{alias.name}" for alias in names)
            case ast.Call(func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"), args=[first, *_]):
                yield from _named(first)


def _named(argument: ast.expr) -> Iterator[str]:
    match argument:
        case ast.Constant(value=str(name)) if not name.startswith("."):
            yield name
        case (
            ast.JoinedStr(values=[ast.Constant(value=str(start)), *_]) | ast.BinOp(left=ast.Constant(value=str(start)))
        ):
            if not start.startswith(".") and "." in start:
                yield f"{start.rpartition('.')[0]}.*"
