"""Finds the functions that a sweep names under `score`."""

import inspect
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path

from ...search_spaces.errors import suggest
from ...search_spaces.identity import digest
from ...search_spaces.sweep import Sweep
from ...trainables.registry import find_definition
from ...trainables.scorer import Scorer
from ...trainables.trainable import Trainable
from ...trainables.user_code.definition import Definition
from ...trainables.user_code.importer import Module
from ...trainables.user_code.source import Source
from ..runner.tune_scripts import without_its_own_sweep

#: For each name: the function's module and its name there, and the shipped model that it is for, if just one.
SHIPPED = {
    "evaluate": ("scorer", "evaluate", None),
    "catlpn/long_chains": ("models.catlpn.more_scores", "long_chains", "catlpn"),
    "catlpn/test_time_search": ("models.catlpn.more_scores", "test_time_search", "catlpn"),
}


def find_scorers(sweep: Sweep[Trainable], given: Mapping[str, Definition]) -> list[Scorer]:
    """Returns the sweep's scores, each once. The `version` of each is the key that its results are stored by."""
    scorers: dict[str, Scorer] = {}
    for node in sweep.scores:
        try:
            with redirect_stdout(sys.stderr):
                scorer = _find(node.text(), node.place.folder, sweep.trainable, given)
            if scorers.setdefault(scorer.name, scorer) != scorer:
                raise ValueError(f"two scores are named {scorer.name}. Rename one of the functions.")
        except ValueError as error:
            raise node.place.error(str(error)) from None
    return list(scorers.values())


def _find(reference: str, folder: Path, model: Trainable, given: Mapping[str, Definition]) -> Scorer:
    if reference in SHIPPED:
        return _scorer(reference, _shipped(reference, model), model)
    if (definition := given.get(reference)) is None:
        location, _, attribute = reference.rpartition(":")
        if not location or not attribute.isidentifier():
            raise ValueError(
                f"{reference!r} is not a score. Write FILE.py:NAME, or name a shipped score. "
                f"{suggest(reference, SHIPPED)}"
            )
        definition = find_definition(location, attribute, folder, without_its_own_sweep)
    try:
        inspect.signature(definition.target).bind(None, None, None)
    except TypeError:
        name = definition.attribute
        raise ValueError(f"{name} must be a function of three arguments, `def {name}(model, data, config)`") from None
    return _scorer(definition.attribute, definition, model)


def _shipped(name: str, model: Trainable) -> Definition:
    module, attribute, only_for = SHIPPED[name]
    if not model.packable or only_for not in (None, model.name):
        raise ValueError(f"{name} is a score for {only_for or 'a Packable'}, and this sweep trains {model.name}")
    own = f"_score_{attribute}"
    code = Module(f"{own}.py", f"from catsweep.trainables.{module} import {attribute}\n")
    return Definition(Source(modules={own: code}), own, attribute, None, {})


def _scorer(name: str, definition: Definition, model: Trainable) -> Scorer:
    """A model's code counts toward the key, as it may differ under a pinned `version`."""
    source = _joined(definition.source, model.source or Source()) if model.packable else definition.source
    key = digest(f"{definition.attribute}/{definition.source.digest()}/{model.version if model.packable else ''}")
    found = name, key, definition.module, definition.attribute, False, source
    return Scorer(*found, reports_epochs=False, model=model if model.packable else None)


def _joined(score: Source, model: Source) -> Source:
    """Returns one snapshot for both, since a process imports from one at a time."""
    for name in score.modules.keys() & model.modules.keys():
        if score.modules[name].text != model.modules[name].text:
            paths = f"{score.modules[name].path} and {model.modules[name].path}"
            raise ValueError(f"the score and the model each have a module {name}, in {paths}. Rename one of them.")
    roots = (*(root for root in score.roots if root not in model.roots), *model.roots)
    return Source(roots, {**score.modules, **model.modules}, score.libraries | model.libraries | {"torch"})
