"""What a user's code names: the keys that it reads, and the files that it may open."""

import ast
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from .user_code.source import Source

#: How many folders a path may be joined from, as in ROOT / "data" / "raw" / "x.csv".
JOINS = 3


def _nodes(source: Source) -> list[ast.AST]:
    return [node for module in source.modules.values() for node in ast.walk(ast.parse(module.text))]


def names_read(source: Source) -> tuple[frozenset[str], frozenset[str]]:
    """The keys that it reads from any mapping, and all names by which it could be reading a parameter."""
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
    """Those of a config's `fields` that the code may read: all of them, if it takes a config as a whole."""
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
    """Those that its strings or these `texts` name, beside it or in a folder that they name. Not its own modules."""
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
    """Each folder is listed once, as there may be a great many names."""
    by_start: dict[str, list[str]] = {}
    for name in names:
        by_start.setdefault(name.partition("/")[0], []).append(name)
    for folder in folders:
        listed = os.listdir(folder) if os.access(folder, os.R_OK) else []
        paths = (os.path.join(folder, name) for start in (*listed, "", ".", "..") for name in by_start.get(start, ()))
        yield from (Path(os.path.normpath(path)) for path in paths if os.path.exists(path))
