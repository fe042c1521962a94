"""Writes a function or class of a script or a notebook, and all that it uses, as the text of a module.

Functions keep their own lines. Everything else is written as it is now, and what can be imported is imported. The text
gives the object its version, so nothing in it may depend on an address, a cell's number or the order of a set.
"""

import base64
import io
import math
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from . import bytecode, rebuild
from .class_recipes import class_recipe
from .function_text import function_text, texts_of
from .homes import Home, Homes, importable, module_with
from .recipes import ATOMS, MODULE_NAME, LaterCall, Recipe, Uncopyable, in_order, recipe_of

#: The text is parsed several times, and travels with every job.
MOST_BYTES, MOST_PARTS = 32 * 2**20, 100_000
#: A longer container of plain values is written as one piece of text, which is quick to parse.
LONG = 200
#: A module has its own values of these.
_OF_A_MODULE = {"__name__", "__file__", "__doc__", "__package__", "__spec__", "__loader__", "__builtins__"}
#: With these, code can reach variables that it doesn't name.
_DYNAMIC = {"globals", "eval", "exec"}
#: What IPython turns ! and % into.
_IPYTHON = {"system", "getoutput", "run_line_magic"}
_TOO_LARGE = (
    "is too large: the values that are copied with the code are limited to {} in all. Save it to a file, pass that "
    'as the parameter {{"file": PATH}}, and load it in the run. A slice counts as its whole array, until you copy it'
)


class ModuleWriter:
    """`shared` are objects that another written module has, by their ids, and that are imported from there."""

    def __init__(self, homes: Homes, shared: Mapping[int, Home]) -> None:
        self.homes, self.shared = homes, shared
        #: The global variables that the functions name, and those that they assign.
        self.used: set[str] = set()
        self.assigned: set[str] = set()
        #: The attributes that the functions assign.
        self.patched: set[str] = set()
        #: The objects that the module has under the user's own names.
        self.exported: dict[str, object] = {}
        #: The names by which it reaches into the user's other modules.
        self.borrowed: set[str] = set()
        #: The ids of libraries' objects, which are copied as their library says.
        self.copied: set[int] = set()
        #: Every function and class that has been written, by its variable in the module.
        self.definitions: dict[str, Any] = {}
        self.has_relative_imports = False
        self._lines: list[str] = []
        self._header = [f"from {__package__} import rebuild as _rebuild"]
        #: For the id of each object that has been written: its expression, and the object, which must stay alive.
        self._made: dict[int, tuple[str, object]] = {}
        self._imports: dict[str, str] = {}
        self._namespaces: dict[int, str] = {}
        self._bound: set[tuple[int, str]] = set()
        #: What must wait until the classes that are being written exist, since it may refer to them.
        self._postponed: list[tuple[list[str], Callable[[], None]]] = []
        self._last_lines: list[str] = []
        self._open_classes = self._count = self._bytes = self._parts = 0
        self._trail: list[str] = []

    def write(self, target: object, name: str) -> tuple[str, str]:
        """Returns the module's text, and the target's name in it. A ValueError names what can't be written."""
        self._trail = [name]
        try:
            expression = self._expression(target)
        except Uncopyable as error:
            raise ValueError(f"{trail_text(self._trail)} {error}.") from None
        except RecursionError:
            raise ValueError(f"{trail_text(self._trail[:3])} is nested too deeply to be copied.") from None
        except Exception as error:  # any code of the user's or a library's may run as an object is taken apart
            raise ValueError(f"{trail_text(self._trail)} can't be copied: {error!r}") from error
        while name in self.used and self.exported.get(name) is not target:
            name += "_"
        self._export(name, target, expression)
        for variable, own in self.definitions.items():  # pickle finds a class or a function by its name
            if own.__qualname__.isidentifier() and own.__qualname__ not in self.used:
                self._export(own.__qualname__, own, variable)
        return "\n".join([*self._header, *self._lines, *self._last_lines, ""]), name

    def _export(self, name: str, value: object, expression: str) -> None:
        if name not in self.exported:
            self.exported[name] = value
            self._lines.append(f"{name} = {expression}")

    @contextmanager
    def _inside(self, label: str) -> Iterator[None]:
        """After an error the trail stays as it is, for the message."""
        self._trail.append(label)
        yield
        self._trail.pop()

    def _labelled(self, label: object, value: object) -> str:
        with self._inside(label if isinstance(label, str) else ""):
            return self._expression(value)

    def _new_name(self) -> str:
        """It begins with two underscores, so that nothing takes it for one of the user's variables."""
        self._count += 1
        return f"__made_{self._count}"

    def _remember(self, value: object, expression: str) -> str:
        name = self._new_name()
        self._made[id(value)] = name, value
        self._lines.append(f"{name} = {expression}")
        return name

    def _spend(self, size: int) -> None:
        self._bytes, self._parts = self._bytes + size, self._parts + 1
        if self._bytes > MOST_BYTES or self._parts > MOST_PARTS:
            limit = f"{MOST_BYTES // 2**20} MB" if self._bytes > MOST_BYTES else f"{MOST_PARTS:,} objects"
            raise Uncopyable(_TOO_LARGE.format(limit))

    def _expression(self, value: Any) -> str:
        kind = type(value)
        self._spend(len(value) if kind in (str, bytes) else 0)
        if kind in ATOMS:
            return _literal(value)
        if value is MODULE_NAME:
            return "__name__"
        if id(value) in self._made:
            return self._made[id(value)][0]
        if isinstance(value, ModuleType):
            return self._module(value)
        if kind not in (tuple, frozenset) and (home := self.shared.get(id(value)) or self.homes.of(value)):
            return self._imported(home)
        if kind in (tuple, list, dict, set, frozenset):
            return self._packed(value) or self._container(value)
        if kind is FunctionType:
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if importable(kind.__module__) and kind.__module__ not in self.homes.own:
            self.copied.add(id(value))
        return self._by_recipe(value, recipe_of(value))

    def _module(self, module: ModuleType) -> str:
        if importable(module.__name__) is None:
            raise Uncopyable(f"is the module {module.__name__}, which a run can't import. Use its contents by name")
        return self._import(f"import {module.__name__}")

    def _import(self, statement: str) -> str:
        if statement not in self._imports:
            self._imports[statement] = self._new_name()
            self._lines.append(f"{statement} as {self._imports[statement]}")
        return self._imports[statement]

    def _imported(self, home: Home) -> str:
        if home.module == rebuild.__name__:
            return f"_rebuild.{home.name}"
        first, dot, rest = home.name.partition(".")
        if home.module in self.homes.own:
            self.borrowed.add(first)
        return self._import(f"from {home.module} import {first}") + dot + rest

    def _all(self, values: Iterable[object]) -> str:
        return "".join(f"{self._expression(value)}, " for value in values)

    def _container(self, value: Any) -> str:
        """One that can change is made empty first, as its items may refer to it."""
        kind: type = type(value)
        if kind is tuple:
            return f"({self._all(value)})"
        if kind is frozenset:
            return f"{self._expression(frozenset)}({self._expression(in_order(value))})"
        name = self._remember(value, "[]" if kind is list else "{}" if kind is dict else "{*()}")
        if value and kind is dict:
            pairs = [f"{self._expression(key)}: {self._labelled(key, item)}" for key, item in value.items()]
            self._lines.append(f"{name}.update({{{', '.join(pairs)}}})")
        elif value and kind is list:
            self._lines.append(f"{name}.extend([{self._all(value)}])")
        elif value:
            self._lines.append(f"{name}.update({self._expression(in_order(value))})")
        return name

    def _packed(self, value: Any) -> str | None:
        """Writes a long container as a pickle, if it is a tree of plain values that nothing else has named."""
        inner: dict[int, tuple[str, object]] = {}
        if len(value) <= LONG or not self._is_plain(value, "", inner):
            return None
        pickler = pickle.Pickler(buffer := io.BytesIO(), 4)
        pickler.fast = True  # or the bytes would show which equal strings are one object
        pickler.dump(value)
        name = self._new_name()
        self._lines.append(f"{name} = _rebuild.unpickled({self._expression(buffer.getvalue())})")
        self._made |= {key: (name + path, part) for key, (path, part) in inner.items()}
        return name

    def _is_plain(self, value: Any, path: str, inner: dict[int, tuple[str, object]]) -> bool:
        kind = type(value)
        if kind not in (tuple, list, dict) or id(value) in inner or id(value) in self._made:
            return False
        if kind is not tuple:
            inner[id(value)] = path, value
        if kind is dict and not all(type(key) in (str, int) for key in value):
            return False
        items = value.items() if kind is dict else enumerate(value)
        return all(type(item) in ATOMS or self._is_plain(item, f"{path}[{key!r}]", inner) for key, item in items)

    def _by_recipe(self, value: object, recipe: Recipe) -> str:
        call = f"{self._expression(recipe.make)}({self._all(recipe.arguments)})"
        if id(value) in self._made:  # one of its arguments has led back to it
            return self._made[id(value)][0]
        if not recipe.later and type(value).__hash__ not in (None, object.__hash__):
            return call  # it counts by its value, and which equal ones are one object may be an accident
        name = self._remember(value, call)
        for later in recipe.later:
            self._complete(name, later)
        return name

    def _complete(self, name: str, later: LaterCall) -> None:
        with self._inside(later.label):
            line = f"{self._expression(later.function)}({name}, {self._all(later.arguments)})"
        # It must not run for the subclasses that are written, which already have all that it gave them.
        (self._last_lines if later.label == "__init_subclass__" else self._lines).append(line)

    def _class(self, kind: type) -> str:
        self._open_classes += 1
        with self._inside(kind.__name__):
            name = self._by_recipe(kind, class_recipe(kind))
        self.definitions[name] = kind
        self._open_classes -= 1
        self._catch_up()
        return name

    def _catch_up(self) -> None:
        trail = self._trail
        while self._postponed and not self._open_classes:
            self._trail, action = self._postponed.pop(0)
            action()
        self._trail = trail

    def _function(self, function: FunctionType) -> str:
        module = module_with(function.__globals__)
        code = self._code_in(module, function) if module else self._own_code(function)
        variables = f"{self._module(module)}.__dict__" if module else self._namespace(function.__globals__)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        closure = ", ".join(f"{variable!r}: {self._cell(variable, cell)}" for variable, cell in cells.items())
        names = f"__name__, {function.__name__!r}, {function.__qualname__!r}"
        name = self._remember(function, f"_rebuild.function({code}, {variables}, {{{closure}}}, {names})")
        self.definitions[name] = function
        for attribute, value in function_attributes(function).items():
            self._complete(name, LaterCall.setting(attribute, value))
        if module is None:
            self._postponed.append((list(self._trail), lambda: self._bind_globals(function)))
        self._catch_up()
        return name

    def _code_in(self, module: ModuleType, function: FunctionType) -> str:
        code = function.__code__
        for text in list(texts_of(module.__file__ or ""))[-1:]:
            for index, other in enumerate(rebuild.codes_named(text, code.co_filename, code.co_qualname)):
                if bytecode.same_code(other, code):
                    return f"_rebuild.module_code({self._module(module)}, {code.co_qualname!r}, {index})"
        raise Uncopyable(
            f"is a function that doesn't match its source in the file of {module.__name__}. If you have edited that "
            "file, reload the module and rerun the code that uses it"
        )

    def _own_code(self, function: FunctionType) -> str:
        code = function.__code__
        if "get_ipython" in bytecode.globals_read(code) and _IPYTHON.intersection(bytecode.attributes_read(code)):
            raise Uncopyable("has a line with ! or %, which only IPython can run. For a command, call subprocess.run")
        if (text := function_text(code)) is None:
            if any(texts_of(code.co_filename)):
                raise Uncopyable(f"no longer matches its source in {code.co_filename}. If you edited it, run it again")
            raise Uncopyable(
                "has no source code, as happens at Python's prompt, with `exec` or under %%time. "
                "Define it in a file or in an ordinary cell"
            )
        if dynamic := _dynamic_lookups(code, function.__globals__):
            raise Uncopyable(
                f"uses `{min(dynamic)}`, so catsweep can't tell which variables it needs. "
                'Name them, as in MODELS = {"small": Small, "large": Large}'
            )
        if text.postpones_annotations and "__future__" not in self._header[0]:
            self._header.insert(0, "from __future__ import annotations")
        self.has_relative_imports |= "from ." in text.scope
        self.patched.update(bytecode.attributes_written(code))
        name = self._new_name()
        self._lines.append(f"\ndef {name}{text.scope}\n")
        return f"_rebuild.inner_code({name}.__code__, {code.co_name!r})"

    def _namespace(self, variables: dict[str, Any]) -> str:
        """The first is the module's own. A function from `%run` or from `load_model` has other global variables."""
        if id(variables) not in self._namespaces:
            name = self._namespaces[id(variables)] = self._new_name()
            if len(self._namespaces) == 1:
                self._header.append(f"{name} = globals()")
            else:
                self._lines.append(f"{name} = {{'__name__': __name__, '__file__': __file__}}")
        return self._namespaces[id(variables)]

    def _cell(self, variable: str, cell: CellType) -> str:
        def fill() -> None:
            for content in contents(cell):
                self._lines.append(f"{name}.cell_contents = {self._labelled(variable, content)}")

        if id(cell) not in self._made:
            name = self._remember(cell, "_rebuild.cell()")
            self._postponed.append((list(self._trail), fill))
        return self._made[id(cell)][0]

    def _bind_globals(self, function: FunctionType) -> None:
        code, variables = function.__code__, function.__globals__
        is_own = id(variables) == next(iter(self._namespaces))
        if is_own:
            self.assigned.update(bytecode.globals_written(code))
            self.used.update(self.assigned, bytecode.globals_read(code))
        for name in bytecode.globals_read(code):
            if name in variables and name not in _OF_A_MODULE and (id(variables), name) not in self._bound:
                self._bound.add((id(variables), name))
                expression = self._labelled(name, variables[name])
                if is_own:
                    self._export(name, variables[name], expression)
                else:
                    self._lines.append(f"{self._namespace(variables)}[{name!r}] = {expression}")
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        known = variables | {variable: content for variable, cell in cells for content in contents(cell)}
        for first, *attributes in bytecode.attribute_chains(code):
            for module in _submodules(known.get(first), attributes):
                self._module(module)


def _dynamic_lookups(code: CodeType, variables: Mapping[str, Any]) -> set[str]:
    """Returns the means by which the code reaches functions and classes that it doesn't name."""
    names, attributes = bytecode.globals_read(code), bytecode.attributes_read(code)
    found = _DYNAMIC.intersection(names) - variables.keys()
    found |= {"__main__"}.intersection(bytecode.modules_imported(code)) | {"__subclasses__"}.intersection(attributes)
    names_itself = "__name__" in names or "__main__" in code.co_consts
    if names_itself and ["sys", "modules"] in (chain[:2] for chain in bytecode.attribute_chains(code)):
        found.add("sys.modules[__name__]")
    return found


def _submodules(value: object, attributes: list[str]) -> Iterator[ModuleType]:
    """Yields the modules along a read such as `scipy.stats.norm`, which importing the package may not load."""
    for attribute in attributes:
        if not isinstance(value, ModuleType):
            return
        name, value = f"{value.__name__}.{attribute}", getattr(value, attribute, None)
        if isinstance(value, ModuleType) and value.__name__ == name and sys.modules.get(name) is value:
            yield value


def _literal(value: Any) -> str:
    if type(value) is bytes and len(value) > LONG:
        return f"_rebuild.decoded({base64.b64encode(value).decode()!r})"
    if type(value) is complex or (type(value) is float and not math.isfinite(value)):
        return f"_rebuild.unpickled({pickle.dumps(value, 4)!r})"
    if type(value) is int and value.bit_length() > 64:  # Python refuses to write a huge one in decimal
        return hex(value)
    return "..." if value is ... else repr(value)


def contents(cell: CellType) -> list[object]:
    """Returns the value of a closure's variable in a list, which is empty if it has none."""
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def function_attributes(function: FunctionType) -> dict[str, Any]:
    defaults = {"__defaults__": function.__defaults__, "__kwdefaults__": function.__kwdefaults__}
    return {name: value for name, value in defaults.items() if value} | vars(function)


def trail_text(labels: Iterable[str]) -> str:
    """Names an object by the way to it, as in `train → helper → LOG`."""
    return f"`{' → '.join(dict.fromkeys(label for label in labels if label))}`"
