"""Guesses from a user's code which keys it reads and which files it may open.

A syntax tree doesn't show what a library or a computed name reads, so these guesses may only lead to warnings.
"""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Set
from pathlib import Path

from .user_code.source import Source

#: How many folders a path may be joined from, as in ROOT / "data" / "raw" / "x.csv".
JOINS = 3


def _nodes(source: Source) -> list[ast.AST]:
    return [node for module in source.modules.values() for node in ast.walk(ast.parse(module.text))]


def likely_typos(source: Source, parameters: Iterable[tuple[str, object]]) -> Iterator[str]:
    """Warns of a function's parameters that its code never names, but that are close to a key that it reads."""
    keys, words = _names_read(source)
    names = dict(parameters)
    for name in (name for name in names if name not in words):
        outer, _, inner = name.partition(".")
        if inner and outer in keys and outer not in names:
            yield (
                f"you set `{name}`, and your code reads `{outer}`. A dotted name doesn't set a nested key. Write "
                f"{outer}: {{{inner}: VALUE}}, or in a grid {outer}: [{{{inner}: A}}, {{{inner}: B}}]."
            )
        elif close := [key for key in sorted(keys | (words & names.keys())) if _is_typo(name, key)]:
            yield f"you set `{name}`, which your code seems never to read. Did you mean `{close[0]}`?"


def reads_any(source: Source, keys: Set[str]) -> bool:
    """Whether the code reads one of these keys from a mapping."""
    return not _names_read(source)[0].isdisjoint(keys)


def _is_typo(typed: str, meant: str) -> bool:
    """Whether they differ just in case and underscores, or by one letter more or less, or two that are swapped."""
    a, b = sorted((re.sub("[_-]", "", name.lower()) for name in (typed, meant)), key=len)
    shorter = (b[:i] + b[i + 1 :] for i in range(len(b)) if b[i].isalpha())
    swapped = (b[:i] + b[i + 1] + b[i] + b[i + 2 :] for i in range(len(b) - 1) if b[i : i + 2].isalpha())
    return a == b or (len(a) > 3 and not re.search("[_-].$", typed) and a in (*shorter, *swapped))


def _names_read(source: Source) -> tuple[frozenset[str], frozenset[str]]:
    """Returns the keys that it reads from any mapping, and all names by which it could be reading a parameter."""
    nodes, keys, others = _nodes(source), set(), set()
    written = {id(key) for node in nodes if isinstance(node, ast.Dict) for key in node.keys}
    unpacks = any(isinstance(node, ast.keyword) and node.arg is None for node in nodes)
    for node in nodes:
        match node:
            case ast.Subscript(slice=ast.Constant(value=str(key)), ctx=ast.Load()):
                keys.add(key)
            case ast.Call(func=ast.Attribute(attr="get" | "pop"), args=[ast.Constant(value=str(key)), *_]):
                keys.add(key)
            case ast.Constant(value=str(name)) if id(node) not in written:
                others.add(name)
            case ast.Attribute(attr=name):
                others.add(name)
            case ast.arg(arg=name) | ast.AnnAssign(target=ast.Name(id=name)) if unpacks:
                others.add(name)
    return frozenset(keys), frozenset(keys | others)


def fields_read(source: Source, fields: Iterable[str]) -> frozenset[str]:
    """Returns those of a config's `fields` that the code may read: all of them, if it takes a config as a whole."""
    names = set()
    for node in _nodes(source):
        match node:
            case ast.Attribute(attr="model_dump" | "model_dump_json" | "dict" | "__dict__"):
                return frozenset(fields)
            case ast.Call(func=ast.Name(id="vars" | "dict"), args=[ast.Name() | ast.Attribute()]):
                return frozenset(fields)
            case ast.Call(func=ast.Name(id="getattr"), args=[_, which, *_]) if not isinstance(which, ast.Constant):
                return frozenset(fields)
            case ast.Attribute(attr=name, ctx=ast.Load()):
                names.add(name)
            case ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(value=str(name)), *_]):
                names.add(name)
            case ast.MatchClass(kwd_attrs=matched):
                names.update(matched)
    return frozenset(names.intersection(fields))


def mentioned_files(source: Source, texts: Iterable[str]) -> set[Path]:
    """Returns the files, but for its modules, that its strings or `texts` name, beside it or in a folder they name."""
    strings = {node.value for node in _nodes(source) if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    names = {
        name for text in {*strings, *texts} if len(text) < 256 for name in (text, text.strip("/")) if name.strip("/")
    }
    folders = fresh = {*(Path(module.path).parent for module in source.modules.values()), *source.roots}
    for _ in range(JOINS):
        fresh = {path for path in _existing(fresh, names) if path.is_dir()} - folders
        folders = folders | fresh
    names |= {f"{name}.py" for name in (*names, *source.libraries)}
    own = {Path(os.path.normpath(module.path)) for module in source.modules.values()}
    return {path for path in _existing(folders, names) if path.is_file()} - own


def _existing(folders: Iterable[Path], names: set[str]) -> Iterator[Path]:
    """Yields the paths with these names in these folders. Each folder is listed once, as the names may be many."""
    by_start: dict[str, list[str]] = {}
    for name in names:
        by_start.setdefault(name.partition("/")[0], []).append(name)
    for folder in folders:
        listed = os.listdir(folder) if os.access(folder, os.R_OK) else []
        paths = (os.path.join(folder, name) for start in (*listed, "", ".", "..") for name in by_start.get(start, ()))
        yield from (Path(os.path.normpath(path)) for path in paths if os.path.exists(path))
