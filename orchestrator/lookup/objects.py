"""Finds the code of a function or class that a sweep holds as an object, and checks that a run would get its equal."""

import functools
import importlib
import keyword
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from ...trainables.outputs import summary
from ...trainables.registry import BUILT_IN, find_definition, written_definition
from ...trainables.user_code.comparing import Comparer, Discrepancy
from ...trainables.user_code.definition import Definition
from ...trainables.user_code.homes import Home, Homes, importable, root_of
from ...trainables.user_code.importer import RESERVED, Module
from ...trainables.user_code.library_changes import patches, torch_settings
from ...trainables.user_code.source import Source
from ...trainables.user_code.writing import ModuleWriter, trail_text
from ..runner.tune_scripts import without_its_own_sweep

_RELOAD = (
    "differs from what a run would get by importing it. If its file was edited, or a call has changed it, reload its "
    "module and rerun the code that uses it. If you set it from outside the module, make it a parameter, or set it in "
    "the module's file."
)
_UNSEEDED = "has different values at each import, so a run wouldn't get the ones that you have. Seed it in its file."


@dataclass(frozen=True)
class FoundObject:
    """`reference` is its name as a sweep file would have it. Without a `definition`, that name is all it takes."""

    reference: str
    definition: Definition | None = None
    #: What wrote its module, if it has no file of its own.
    writer: ModuleWriter | None = None


def name_of(target: object) -> str:
    while isinstance(target, functools.partial):
        target = target.func
    name = getattr(target, "__name__", type(target).__name__)
    return name if name.isidentifier() and not keyword.iskeyword(name) else "function"


def find_trainable_object(target: object) -> FoundObject:
    """A ValueError says why a run can't have it."""
    if (torch := sys.modules.get("torch")) and isinstance(target, torch.nn.Module):
        raise ValueError(
            f"this is an instance of {name_of(target)}, but each run builds its own model. Give a class or a function."
        )
    homes = Homes()
    return _in_its_module(target, homes) or _written(target, homes, f"main_{name_of(target)}", ())


def find_score_object(target: object, models: Sequence[FoundObject]) -> FoundObject:
    """`models` are the trainables that it may score. Its module's name is like no other object's."""
    homes = Homes()
    if found := _in_its_module(target, homes):
        return found
    name, written = name_of(target), [model for model in models if model.writer]
    is_named = getattr(sys.modules["__main__"], name, None) is target
    return _written(target, homes, f"score_{name}" if is_named else "", written, shares=len(models) == 1)


def _in_its_module(target: object, homes: Homes) -> FoundObject | None:
    """One that a module defines is known by its name there, also after a reload has put another in its place."""
    module, name = getattr(target, "__module__", ""), getattr(target, "__qualname__", "")
    for shipped, (inside, attribute, _, _) in BUILT_IN.items():
        if (module, name) == (f"catsweep.trainables{inside}", attribute):
            return FoundObject(shipped)
    namesake = getattr(importable(module), name, None)
    is_original = not hasattr(target, "__wrapped__") and getattr(namesake, "__qualname__", None) == name
    if namesake is not target and not is_original:
        home = homes.of(target)
        if home is None or home.module not in homes.own or "." in home.name:
            return None
        module, name = home
    if module.partition(".")[0] in RESERVED:
        return FoundObject(f"{module}:{name}")
    definition = _from_file(module, name)
    _require_same({name: target}, definition, advice=f' To use the file as it is, write "{module}:{name}".')
    return FoundObject(f"{module}:{name}", definition)


def _from_file(module: str, name: str) -> Definition:
    """The working folder may lack the module, or have another of its name."""
    file = Path(sys.modules[module].__file__ or "")
    with suppress(ValueError):
        definition = find_definition(module, name, Path.cwd(), without_its_own_sweep)
        if Path(definition.source.modules[module].path).resolve() == file.resolve():
            return definition
    return find_definition(module, name, root_of(module, file) or Path.cwd(), without_its_own_sweep)


def _written(
    target: object, homes: Homes, module: str, models: Sequence[FoundObject], shares: bool = True
) -> FoundObject:
    """Writes its module, which is named by its content if it has no name.

    A score imports from its model's module what both use, or `isinstance(layer, Block)` would be false.
    """
    shared: dict[int, Home] = {}
    written: dict[str, Module] = {}
    for model in models if shares else ():
        if model.writer and (own := model.definition):
            shared = {id(value): Home(own.module, name) for name, value in model.writer.exported.items()}
            written = {own.module: own.source.modules[own.module]}
    writer = ModuleWriter(homes, shared)
    text, attribute = writer.write(target, name_of(target))
    for model in models:
        _require_apart(attribute, writer, model.writer or writer, shares)
    if not module:
        digest = Source(modules={"": Module("", text)}).digest()
        module = f"score_{attribute}_{digest[:8]}"
    if writer.has_relative_imports and (package := getattr(sys.modules["__main__"], "__package__", None)):
        module = f"{package}.{module}"
    definition = _beside_script(text, module, attribute, written)
    if _uses_torch(definition.source) and (settings := torch_settings()):
        definition = _beside_script("\n".join([text, *settings, ""]), module, attribute, written)
    _require_unpatched(definition.source, homes, writer.patched)
    writers = [writer, *(model.writer for model in models if model.writer)]
    _require_same({attribute: target, **writer.definitions}, definition, writers)
    return FoundObject(f"{module}:{attribute}", definition, writer)


def _beside_script(text: str, module: str, attribute: str, others: Mapping[str, Module]) -> Definition:
    """Imports the text as if it lay in the script's folder, or else in the working folder."""
    if module in sys.modules:
        raise ValueError(
            f"the module that catsweep generates for it would shadow your module {module}. "
            f"Rename that module, or {attribute}."
        )
    script = sys.modules["__main__"]
    folder = Path(file).absolute().parent if (file := getattr(script, "__file__", None)) else Path.cwd()
    is_in_package = bool(getattr(script, "__package__", None))  # `python -m` leaves its folder off the path
    roots = (Path.cwd(),) if is_in_package or folder == Path.cwd() else (folder, Path.cwd())
    own = Module(str(folder / f"{module.rpartition('.')[2]}.py"), text)
    return written_definition({**others, module: own}, module, attribute, roots, without_its_own_sweep)


def _uses_torch(source: Source) -> bool:
    ours = "catsweep.trainables.Packable", "catsweep.trainables.packable", "catsweep.trainables.models"
    return not source.libraries.isdisjoint({"torch", *ours})


def _require_apart(name: str, score: ModuleWriter, model: ModuleWriter, shares: bool) -> None:
    """Refuses a score that needs more in common with a model than importing from it gives."""
    if assigned := (score.assigned & model.used) | (model.assigned & score.used):
        raise ValueError(
            f"{name} and the trainable both use `{min(assigned)}`, and one assigns it as a global. "
            "Keep it in a dict, or on the model."
        )
    common = [key for key, own in score.exported.items() if own is model.exported.get(key)]
    if not shares and (classes := [key for key in common if _is_written_class(score.exported[key])]):
        raise ValueError(
            f"{name} uses {classes[0]}, but each of this sweep's trainables has its own copy of that class. "
            "Put `score` beside `trainable` in each profile."
        )


def _is_written_class(value: object) -> bool:
    return isinstance(value, type) and importable(value.__module__) is None


def _require_unpatched(source: Source, homes: Homes, assigned: Collection[str]) -> None:
    """The code may make such a change itself, and has then left it here from an earlier call."""
    libraries = source.libraries | ({"torch"} if _uses_torch(source) else set())
    left_behind = {"__main__", *homes.own.keys() - source.modules.keys()}
    if found := [name for name in patches(libraries, left_behind) if name.rpartition(".")[2] not in assigned]:
        raise ValueError(
            f"{found[0]} has been monkey-patched with one of your functions, and runs wouldn't see the patch. "
            "Patch it inside the code that is launched, or use a subclass."
        )


def _require_same(
    objects: Mapping[str, object], definition: Definition, writers: Sequence[ModuleWriter] = (), advice: str = ""
) -> None:
    """Compares the objects with the variables of these names in a new import of the definition's module.

    A plain value that also differs between two imports, such as a time, is left to each run's own import.
    """
    source = definition.source
    ours = {module: sys.modules[module] for module in source.modules if module in sys.modules}
    named = [name for writer in writers for name in writer.borrowed]
    trusted = {key for writer in writers for key in writer.copied}

    def imported() -> tuple[dict[str, object], dict[str, ModuleType]]:
        try:
            with without_its_own_sweep(source), source.inspected(definition.module) as module:
                return vars(module), {name: importlib.import_module(name) for name in ours}
        except (Exception, SystemExit) as error:
            raise ValueError(f"importing what {definition.attribute} uses raised {summary(error)}") from None

    def compared(variables: Mapping[str, object], modules: Mapping[str, ModuleType]) -> list[Discrepancy]:
        comparer = Comparer({name: (modules[name], theirs[name]) for name in ours}, named, trusted)
        return list(comparer.discrepancies([(name_of(objects[key]), variables[key], fresh[key]) for key in objects]))

    fresh, theirs = imported()
    if discrepancies := compared(objects, ours):
        varying = set(compared(*imported()))
        for discrepancy in discrepancies:
            if discrepancy not in varying or discrepancy.is_in_array():
                reason = _UNSEEDED if discrepancy in varying else _RELOAD
                raise ValueError(f"{trail_text(discrepancy.names())} {reason}{advice}")
