"""Follows a trainable's imports to all of the user's own code.

That is the modules beside the file or the sweep, on PYTHONPATH, in an editable install, or in a folder that the import
adds to `sys.path`. A library that a package manager has copied doesn't count, except the trainable's own package.
A call such as `import_module(f"package.{name}")` makes the whole package count.
"""

import ast
import functools
import importlib.machinery
import importlib.util
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .importer import RESERVED, Loaded, Module, is_installed
from .source import Source


def locate(roots: Sequence[Path], name: str) -> Path | None:
    """The file of a module, below the first root that has it."""
    stems = [root.joinpath(*name.split(".")) for root in roots]
    paths = [path for stem in stems for path in (stem / "__init__.py", stem.parent / f"{stem.name}.py")]
    return next((path for path in paths if path.is_file()), None)


def snapshot(
    roots: tuple[Path, ...], entry: str, installed: bool, loaded: Loaded, written: Mapping[str, Module] = {}
) -> Source:
    """What lies beside an `installed` package is other people's libraries. The `written` modules have no files."""
    elsewhere = functools.cache(functools.partial(_own_roots, loaded.folders))
    modules: dict[str, Module] = {}
    libraries = set()
    waiting, seen = [*sorted(loaded.modules), entry], set()
    while waiting:
        name = waiting.pop()
        if not name or name in seen:
            continue
        seen.add(name)
        (top, _, _), (parent, _, last) = name.partition("."), name.rpartition(".")
        waiting.append(parent)
        near = roots if not installed or top == entry.partition(".")[0] else ()
        if parent and top in RESERVED:  # a clone of catsweep may lie beside the sweep
            libraries.add(name)
            continue
        if name in written:
            modules[name] = written[name]
            waiting += imported_names(ast.parse(written[name].text), parent)
        elif last == "*":
            folders = (root.joinpath(*parent.split(".")) for root in (*near, *elsewhere(top)))
            for folder in folders:
                waiting += [f"{parent}.{path.stem}" for path in folder.glob("*.py")]
                waiting += [f"{parent}.{path.parent.name}" for path in folder.glob("*/__init__.py")]
        elif path := locate(near, name) or (None if locate(near, top) else locate(elsewhere(top), name)):
            modules[name] = Module(str(path), importlib.util.decode_source(path.read_bytes()))
            waiting += imported_names(
                ast.parse(modules[name].text, path), name if path.name == "__init__.py" else parent
            )
        else:
            libraries.add(top)
    tops = {name.partition(".")[0] for name in modules}
    return Source(() if installed else roots, modules, frozenset(libraries - tops))


def library_snapshot(path: Path, name: str) -> Source:
    """A copy of one module of a library that workers need as it is, under a `name` that hides nothing."""
    module = Module(str(path), importlib.util.decode_source(path.read_bytes()))
    imported = set(imported_names(ast.parse(module.text, path), ""))
    libraries = {".".join(own.split(".")[:depth]) for own in imported for depth in (1, 2)}
    return Source((), {name: module}, frozenset(libraries))


def _own_roots(extended: Sequence[Path], top: str) -> list[Path]:
    """Where Python finds a module that no package manager has copied: on PYTHONPATH, say, or an editable install."""
    spec = None
    if top not in RESERVED:
        with suppress(ImportError, ValueError):
            spec = importlib.machinery.PathFinder.find_spec(top, list(map(str, extended)))
            spec = spec if spec and spec.origin else importlib.util.find_spec(top) or spec
    places = (spec.submodule_search_locations or filter(None, [spec.origin])) if spec else ()
    return [root for place in places if not is_installed(root := Path(place).absolute().parent)]


def imported_names(tree: ast.AST, package: str) -> Iterator[str]:
    """Every name that could be a module. `from a import b` may mean the module a.b, and "a.*" is any module of a."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                for base in _resolved("." * level + (module or ""), package):
                    yield from (base if alias.name == "*" else f"{base}.{alias.name}" for alias in names)
            case ast.Attribute(value=ast.Name(id="ray"), attr="air"):  # importing Tune brings it along
                yield "ray.air"
            case ast.Call(func=ast.Name(id=function) | ast.Attribute(attr=function), args=[first, *rest]):
                if function in ("import_module", "__import__"):
                    stated = [arg.value for arg in rest[:1] if isinstance(arg, ast.Constant)]
                    yield from _named(first, str(stated[0]) if stated else package)


def _named(argument: ast.expr, package: str) -> Iterator[str]:
    """Where the end of the name is computed, any module of the package that it starts with."""
    start, is_whole = _start(argument, package)
    if is_whole:
        yield from _resolved(start, package)
    elif "." in start:
        dots = start[: len(start) - len(start.lstrip("."))]
        yield from (f"{base}.*" for base in _resolved(dots + start.lstrip(".").rpartition(".")[0], package))


def _start(text: ast.expr, package: str) -> tuple[str, bool]:
    """As much of the start of a string as is known, and whether that is all of it."""
    match text:
        case ast.Constant(value=str(whole)):
            return whole, True
        case ast.Name(id="__name__" | "__package__"):
            return package, True
        case ast.FormattedValue(value=inner):
            return _start(inner, package)
        case ast.BinOp(left=template, op=ast.Mod()) | ast.Call(func=ast.Attribute(value=template, attr="format")):
            return re.split("[{%]", _start(template, package)[0])[0], False
        case ast.BinOp() | ast.JoinedStr():
            known = ""
            for part in text.values if isinstance(text, ast.JoinedStr) else [text.left, text.right]:
                more, is_whole = _start(part, package)
                known += more
                if not is_whole:
                    return known, False
            return known, True
    return "", False


def _resolved(name: str, package: str) -> list[str]:
    """None for a relative name that leads nowhere, which the code may be guarding against."""
    with suppress(ImportError):
        return [importlib.util.resolve_name(name, package)]
    return []
