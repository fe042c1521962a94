"""Finds a trainable by the name that a sweep gives it. Built-in ones are found without importing torch."""

import difflib
import importlib.util
import inspect
import os
import traceback
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from .config import Config, Seed, marked
from .mentions import fields_read
from .models.attributes import config as attributes
from .models.catlpn import config as catlpn
from .models.clevr import config as clevr
from .models.renderer import config as renderer
from .outputs import summary
from .trainable import Trainable
from .user_code.definition import Definition
from .user_code.importer import IMPORTER, RESERVED, Loaded, Module
from .user_code.snapshot import library_snapshot, locate, snapshot
from .user_code.source import Source
from .user_code.start_values import start_values

#: For each built-in name: the module, the class, the version and the config class.
BUILT_IN: dict[str, tuple[str, str, str, type[Config]]] = {
    "catlpn": (".models.catlpn.model", "CatLPN", catlpn.VERSION, catlpn.CatLPNConfig),
    "renderer": (".models.renderer.model", "Renderer", renderer.VERSION, renderer.RendererConfig),
    "attributes": (".models.attributes.model", "Attributes", attributes.VERSION, attributes.AttributesConfig),
    "clevr": (".models.clevr.model", "Clevr", clevr.VERSION, clevr.ClevrConfig),
}


def find_trainable(
    reference: str, folder: Path, importing: Callable[[Source], AbstractContextManager[object]] = nullcontext
) -> tuple[Trainable, type[Config] | None]:
    """The trainable, and its config class unless it is a function. A ValueError says why there is none.

    A user's code is imported inside `importing`.
    """
    if reference in BUILT_IN:
        module, attribute, version, config = BUILT_IN[reference]
        return Trainable(reference, version, module, attribute, packable=True), config
    location, _, attribute = reference.rpartition(":")
    if not location or not attribute.isidentifier():
        close = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(reference.lower(), BUILT_IN, 1))
        raise ValueError(
            f"{reference!r} is not a trainable.{close} Write {', '.join(BUILT_IN)}, FILE.py:NAME or "
            "PACKAGE.MODULE:NAME."
        )
    roots, module, installed = _roots_and_module(location, folder)
    if installed and module.partition(".")[0] in RESERVED and (path := locate(roots, module)):
        return _library_function(path, module, attribute, importing), None
    return as_trainable(find_definition(location, attribute, folder, importing))


def find_definition(
    location: str, attribute: str, folder: Path, importing: Callable[[Source], AbstractContextManager[object]]
) -> Definition:
    """Imports a user's file or module, and finds a name in it. A ValueError says why it can't."""
    roots, module, installed = _roots_and_module(location, folder)
    return _definition(location, module, attribute, importing, partial(snapshot, roots, module, installed))


def written_definition(
    written: Mapping[str, Module],
    module: str,
    attribute: str,
    roots: tuple[Path, ...],
    importing: Callable[[Source], AbstractContextManager[object]],
) -> Definition:
    """Like `find_definition`, for one of the `written` modules, which have no files."""
    take = partial(snapshot, roots, module, False, written=written)
    return _definition(f"a copy of {attribute}", module, attribute, importing, take)


def _definition(
    location: str,
    module: str,
    attribute: str,
    importing: Callable[[Source], AbstractContextManager[object]],
    take_snapshot: Callable[[Loaded], Source],
) -> Definition:
    source, inspected, loaded = _snapshot(location, take_snapshot, Loaded()), None, Loaded()
    while source != inspected:  # its import may show more of the user's code
        with importing(source):
            names, more, values = _import(location, source, module)
        inspected, before, loaded = source, loaded, loaded | more
        source = _snapshot(location, take_snapshot, loaded) if loaded != before else source
    _require_name(location, names, module, attribute)
    return Definition(source, module, attribute, names[attribute], values)


def as_trainable(definition: Definition) -> tuple[Trainable, type[Config] | None]:
    """Returns the trainable, and its config class unless it is a function."""
    source, module, attribute, target = definition.source, definition.module, definition.attribute, definition.target
    found = Trainable(f"{module}:{attribute}", source.digest(), module, attribute, False, source)
    config_class = config_class_of(target, attribute)
    if config_class is None:
        reports_epochs = found.imports("ray") or _may_yield(target)
        return replace(found, reports_epochs=reports_epochs, start_values=definition.start_values), None
    return replace(found, packable=True, methods=own_methods(target), reads=_reads(target, source)), config_class


def _library_function(
    path: Path, location: str, attribute: str, importing: Callable[[Source], AbstractContextManager[object]]
) -> Trainable:
    """A function of a library that workers import themselves, such as Ray. Only its own module is copied."""
    module = f"_{location.replace('.', '_')}"
    advice = f"Write a file with `from {location} import {attribute}`, and name it, as in FILE.py:{attribute}."
    try:
        source = library_snapshot(path, module)
        with importing(source):
            names, _, _ = _import(location, source, module)
    except (SyntaxError, OSError, ValueError):
        raise ValueError(f"{location} can't be imported as a trainable on its own. {advice}") from None
    _require_name(location, names, module, attribute)
    if config_class_of(names[attribute], attribute):
        raise ValueError(f"{attribute} is a library's class. {advice}")
    reports_epochs = "ray" in source.libraries or _may_yield(names[attribute])
    return Trainable(f"{location}:{attribute}", source.digest(), module, attribute, False, source, reports_epochs)


def _require_name(location: str, names: dict[str, Any], module: str, attribute: str) -> None:
    if attribute not in names:
        defined = [n for n, value in names.items() if callable(value) and getattr(value, "__module__", "") == module]
        raise ValueError(
            f"{location} has no {attribute!r}. It defines: {', '.join(defined) or 'no function or class'}."
        )


def own_methods(model: Any) -> frozenset[str]:
    """The optional methods of a `Packable` class that the engine will call, and "schedule" if its config has one."""
    from .packable import defines

    step = "loss" if defines(model, "loss") else "train_step"
    methods = [name for name in ("data", "build_optimizers", step) if defines(model, name)]
    return frozenset(methods if model.config_class.schedule is Config.schedule else [*methods, "schedule"])


def _reads(model: Any, source: Source) -> frozenset[str]:
    """A base class from another library may read any field, and its code isn't in `source`."""
    libraries = {base.__module__.partition(".")[0] for base in model.__mro__ if base.__module__ not in source.modules}
    return fields_read(source, Config.model_fields) if libraries <= RESERVED else frozenset(Config.model_fields)


def _snapshot(location: str, take_snapshot: Callable[[Loaded], Source], loaded: Loaded) -> Source:
    try:
        source = take_snapshot(loaded)
    except (SyntaxError, ImportError, OSError, ValueError) as error:
        raise ValueError(f"{location} can't be read: {summary(error)}") from None
    for name in source.modules.keys() & RESERVED:
        raise ValueError(f"{source.modules[name].path} would hide the module {name}, which workers need. Rename it.")
    return source


def _import(location: str, source: Source, module: str) -> tuple[dict[str, Any], Loaded, dict[str, int]]:
    """The module's names, what else its import reached for, and its `start_values`."""
    try:
        with source.inspected(module) as imported:
            return vars(imported), IMPORTER.loaded(), start_values(source)
    except (Exception, SystemExit) as error:
        paths = {code.path for code in source.modules.values()}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in paths]
        place = "".join(f" at line {frame.lineno} of {Path(frame.filename).name}" for frame in frames[-1:])
        advice = ""
        if isinstance(error, SystemExit):
            advice = '. Put what only a script should do under `if __name__ == "__main__":`.'
        elif "no known parent package" in str(error):
            advice = f". Name it as a module of its package, as in PACKAGE.{module}:NAME."
        raise ValueError(f"importing {location} raised{place}: {summary(error)}{advice}") from None


def _may_yield(function: Any) -> bool:
    """Only a plain function that neither yields nor calls one that does is known not to."""
    function = inspect.unwrap(function)
    if inspect.isgeneratorfunction(function) or not inspect.isfunction(function):
        return True
    used = inspect.getclosurevars(function)
    return any(map(inspect.isgeneratorfunction, [*used.globals.values(), *used.nonlocals.values()]))


def _roots_and_module(location: str, folder: Path) -> tuple[tuple[Path, ...], str, bool]:
    """The folders that local imports start from, the module's name, and whether it is an installed one."""
    if location.endswith(".py"):
        path = (folder / os.path.expanduser(location)).absolute()
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
        if "." in path.stem:
            raise ValueError(f"Python can't import {path.name}, which has a dot in its name. Rename it.")
        return (path.parent, folder.absolute()), path.stem, False
    if all(part.isidentifier() for part in location.split(".")):
        if locate([folder], location):
            return (folder.absolute(),), location, False
        spec = importlib.util.find_spec(location.partition(".")[0])
        for place in (spec.submodule_search_locations or [spec.origin or ""]) if spec else []:
            if locate([Path(place).parent], location):
                return (Path(place).parent,), location, True
    raise ValueError(f"there is no module {location}, beside the sweep or installed. For a file, add .py.")


def _takes(function: Any, arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except TypeError:
        return False
    return True


def config_class_of(target: object, name: str) -> type[Config] | None:
    """Returns a `Packable`'s config class, or None for a function. A ValueError says why `target` is neither."""
    if not inspect.isclass(target):
        if not _takes(target, 1):
            more = (
                f" Give its other arguments defaults, or name a `functools.partial` of {name}."
                if callable(target)
                else ""
            )
            raise ValueError(f"{name} must be a function of one argument, `def {name}(config)`.{more}")
        return None
    from .packable import Packable, defines

    if not issubclass(target, Packable):
        raise ValueError(
            f"{name} must be a function, or a subclass of catsweep.trainables.Packable. "
            "`catsweep init` writes an example that wraps an ordinary nn.Module."
        )
    missing = sorted(target.__abstractmethods__)
    if not (defines(target, "loss") or defines(target, "train_step")):
        missing.append("either loss or train_step")
    if missing:
        raise ValueError(f"{name} must define {', and '.join(missing)}")
    if not defines(target, "loss") and not _takes(target.train_step, 4):
        raise ValueError(f"{name}.train_step must take (self, batch, numbers, optimizers)")
    config = getattr(target, "config_class", None)
    if not (inspect.isclass(config) and issubclass(config, Config)):
        raise ValueError(f"{name}.config_class must be a subclass of catsweep.trainables.Config")
    if "seed" in config.model_fields and "seed" not in marked(config, Seed):
        raise ValueError(
            f"{config.__name__} has a field `seed`, but each run is seeded from the sweep's `seeds`. "
            "Remove it, or write `seed: Annotated[int, Seed]` to be given the run's seed."
        )
    if list(inspect.signature(target.data).parameters)[:1] == ["self"]:
        raise ValueError(f"{name}.data is shared by many runs, so it takes no `self`. Make it a @staticmethod.")
    return config
