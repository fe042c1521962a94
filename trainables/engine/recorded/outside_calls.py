"""Notices a step's calls that a recording would leave out, such as those to `print`, `time` or a logger."""

import dis
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from ..state.code import OwnCode

#: Their functions give the same for the same arguments, and change nothing but those.
_PURE = {
    *("_abc", "_collections", "_functools", "_operator", "abc", "builtins", "catsweep", "collections", "contextlib"),
    *("copy", "dataclasses", "einops", "enum", "functools", "importlib", "itertools", "math", "numpy", "operator"),
    *("pydantic", "torch", "typing"),
}
#: A dict or a cache calls these on its keys, whatever library those come from.
_LOOKUPS = frozenset({"__hash__", "__eq__"})
_IMPURE = frozenset({"print", "open", "input", "id", "breakpoint", "eval", "exec"})


@functools.lru_cache(maxsize=1024)
def _imports(code: CodeType) -> list[str]:
    return [step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]


@contextmanager
def outside_calls(own: OwnCode, subject: str = "it") -> Iterator[list[str]]:
    """Collects those that the model's own code makes, each as a clause that starts with `subject`."""
    found: list[str] = []

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event == "call" and own.has(frame.f_globals.get("__name__")):  # that module's state is out of sight
            names = filter(own.has, _imports(frame.f_code))
            found.extend(f"{subject} imports {name} inside a function (move that to the file's top)" for name in names)
        caller = frame.f_back if event == "call" else frame if event == "c_call" else None
        if caller is None or not own.has(caller.f_globals.get("__name__")):
            return
        if event == "call":
            name, module = frame.f_code.co_name, frame.f_globals.get("__name__", "builtins")
        else:
            name, module = function.__name__, function.__module__ or type(function.__self__).__module__
        is_pure = module.partition(".")[0] in _PURE and not module.startswith("numpy.random")
        if not (is_pure or name in _LOOKUPS or own.has(module)) or (module == "builtins" and name in _IMPURE):
            found.append(f"{subject} calls {name}, at line {caller.f_lineno} of {Path(caller.f_code.co_filename).name}")

    before: Any = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield found
    finally:
        sys.setprofile(before if callable(before) else None)
        if hasattr(before, "enable"):  # cProfile's
            before.enable()
