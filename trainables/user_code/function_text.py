"""Finds the text of a function in a script or a notebook's cell, and proves that it is that function's."""

import __future__

import ast
import linecache
import sys
import tokenize
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType

from .bytecode import same_code
from .rebuild import inner_code

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_INDENT = "    "


@dataclass(frozen=True)
class FunctionText:
    """A function's own lines, inside a scope that gives its variables their meaning. `scope` follows `def NAME`."""

    scope: str
    #: Whether it needs `from __future__ import annotations`.
    postpones_annotations: bool


def function_text(code: CodeType) -> FunctionText | None:
    """Returns None if no text that can be found compiles to this code."""
    with warnings.catch_warnings(action="ignore"):  # Python has warned of this code before
        for text in texts_of(code.co_filename):
            with suppress(SyntaxError):
                found = [pair for pair in _definitions(ast.parse(text), "") if _name(pair[0]) == code.co_name]
                for node, owner in sorted(found, key=lambda pair: abs(pair[0].lineno - code.co_firstlineno)):
                    if match := _verified(_scope(text, node, owner, code), code):
                        return match
    return None


def texts_of(file: str) -> Iterator[str]:
    """Yields what the file may have held. A notebook's cells are only in `linecache`."""
    if lines := linecache.getlines(file):
        yield "".join(lines)
    with suppress(OSError, SyntaxError, ValueError), tokenize.open(file) as stream:
        yield stream.read()
    if file == "<string>" and sys.argv[:1] == ["-c"]:
        yield sys.orig_argv[-len(sys.argv)]


def _verified(scope: str, code: CodeType) -> FunctionText | None:
    for flags in (0, __future__.annotations.compiler_flag):
        with suppress(SyntaxError):  # another function of this name may need other variables around it
            module = compile(f"def scope{scope}", "", "exec", flags, dont_inherit=True)
            outer = next(constant for constant in module.co_consts if isinstance(constant, CodeType))
            if same_code(inner_code(outer, code.co_name), code):
                return FunctionText(scope, bool(flags))
    return None


def _name(node: _Definition) -> str:
    return "<lambda>" if isinstance(node, ast.Lambda) else node.name


def _definitions(node: ast.AST, owner: str) -> Iterator[tuple[_Definition, str]]:
    """Yields each function with the name of the class around it, which private names and `super()` depend on."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Definition):
            yield child, owner
        yield from _definitions(child, child.name if isinstance(child, ast.ClassDef) else owner)


def _scope(text: str, node: _Definition, owner: str, code: CodeType) -> str:
    lines = [f"({', '.join(code.co_freevars)}):"]
    if (defined := owner or code.co_name).isidentifier() and defined not in code.co_freevars:
        lines.append(f"{_INDENT}global {defined}")
    if owner:
        lines.append(f"{_INDENT}class {owner}:")
    return "\n".join([*lines, *_indented(text, node, _INDENT * (2 if owner else 1))])


def _indented(text: str, node: _Definition, indent: str) -> Iterator[str]:
    """Yields its lines without its decorators. Lines that continue a string stay as they are."""
    lines = text.split("\n")[node.lineno - 1 : node.end_lineno]
    margin = lines[0].removesuffix(lines[0].lstrip())
    first, *rest = f"({ast.get_source_segment(text, node)})".split("\n") if isinstance(node, ast.Lambda) else lines
    strings = (part for part in ast.walk(node) if isinstance(part, ast.Constant | ast.JoinedStr))
    kept = {line for part in strings for line in range(part.lineno + 1, (part.end_lineno or 0) + 1)}
    yield indent + first.lstrip()
    for number, line in enumerate(rest, node.lineno + 1):
        yield line if number in kept or not line.strip() else indent + line.removeprefix(margin)
