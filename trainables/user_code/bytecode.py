"""Reads compiled code: which global variables it uses, and whether two pieces of it do the same."""

import bisect
import dis
import functools
import inspect
import re
from types import CodeType

from .rebuild import codes_in

#: These depend on the layout of the text, or on what else its module imports.
_FILLERS = {"NOP", "EXTENDED_ARG", "PUSH_NULL"}
_SAME_AS = {"LOAD_METHOD": "LOAD_ATTR"}
#: A class's body stores these, which say only where it was written.
_PLACES = {"__qualname__", "__firstlineno__", "__doc__"}
_KINDS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE


def _operands(code: CodeType, *operations: str) -> list[str]:
    steps = (step for inner in codes_in(code) for step in dis.get_instructions(inner))
    return list(dict.fromkeys(step.argval for step in steps if step.opname in operations))


def globals_read(code: CodeType) -> list[str]:
    names = _operands(code, "LOAD_GLOBAL", "LOAD_NAME", "DELETE_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS")
    return list(dict.fromkeys([*names, *_named_in_queries(code)]))


def _named_in_queries(code: CodeType) -> list[str]:
    """Returns the variables that pandas would look up, as in df.query("a > @limit")."""
    if {"query", "eval"}.isdisjoint(attributes_read(code)):
        return []
    texts = (text for inner in codes_in(code) for text in inner.co_consts if isinstance(text, str))
    return [name for text in texts for name in re.findall(r"(?<!\w)@(\w+)", text)]


def globals_written(code: CodeType) -> list[str]:
    return _operands(code, "STORE_GLOBAL", "DELETE_GLOBAL")


def modules_imported(code: CodeType) -> list[str]:
    return _operands(code, "IMPORT_NAME")


def attributes_read(code: CodeType) -> list[str]:
    return _operands(code, "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")


def attributes_written(code: CodeType) -> list[str]:
    return _operands(code, "STORE_ATTR")


def attribute_chains(code: CodeType) -> list[list[str]]:
    """Returns each read such as `scipy.stats.norm` as its names, of which the first is a variable's."""
    chains: list[list[str]] = []
    chain: list[str] = []
    for step in (step for inner in codes_in(code) for step in dis.get_instructions(inner)):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
            chains.append(chain := [step.argval])
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chain.append(step.argval)
        elif step.opname not in _FILLERS:
            chain = []
    return chains


def same_code(a: CodeType, b: CodeType) -> bool:
    """Whether they do the same, wherever they were written, and whatever their comments and docstrings."""
    return _meaning(a) == _meaning(b)


@functools.lru_cache(maxsize=1024)
def _meaning(code: CodeType) -> object:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _FILLERS]
    position = functools.partial(bisect.bisect_left, [step.offset for step in steps])
    operations: list[tuple[str, object]] = []
    for step in steps:
        if step.opname == "STORE_NAME" and step.argval in _PLACES:
            operations.pop()
        elif step.opcode in dis.hasjrel:
            operations.append((step.opname, position(step.argval)))
        elif step.opcode in dis.hasconst:
            operations.append((step.opname, _constant(code.co_consts[step.arg or 0])))
        else:
            operations.append((_SAME_AS.get(step.opname, step.opname), step.argval))
    entries = getattr(dis.Bytecode(code), "exception_entries", ())
    handlers = [(position(entry.start), position(entry.end), position(entry.target)) for entry in entries]
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _KINDS
    return operations, handlers, counts, code.co_varnames, code.co_freevars


def _constant(value: object) -> object:
    """Tells apart what Python holds equal, such as 1 and 1.0."""
    if isinstance(value, CodeType):
        return _meaning(value)
    if isinstance(value, frozenset):
        return {repr(item) for item in value}
    return [_constant(item) for item in value] if isinstance(value, tuple) else repr(value)
