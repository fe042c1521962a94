"""Tells an edit that changes only how a model is evaluated, since its stored weights are then still good."""

import ast
from collections.abc import Iterator, Mapping

from ...analysis.store import Manifest, Storage
from ...search_spaces.sweep import Sweep
from ...trainables.scorer import Scorer
from ...trainables.trainable import Trainable
from ...trainables.user_code.importer import Module
from ...trainables.user_code.source import Source


def score_advice(sweep: Sweep[Trainable], before: Manifest | None, storage: Storage) -> Iterator[str]:
    """Points to `score` if the sweep's runs are new ones only because `evaluate` was edited."""
    trainable = sweep.trainable
    if not (before and trainable.packable and trainable.source and before.trainable == trainable.name):
        return
    if before.version == sweep.version or not (code := storage.code(before.code)):
        return
    old = _without_evaluate({name: text for name, (_, text) in code.modules.items()}, trainable.attribute)
    new = _without_evaluate(
        {name: module.text for name, module in trainable.source.modules.items()}, trainable.attribute
    )
    if before.code != trainable.version and all(old[name] == new[name] for name in old.keys() & new.keys()):
        advice = (
            "only `evaluate` was edited. New metrics need no training: undo the edit, and compute them from the stored "
            "weights in a function of their own, as in `score: metrics.py:probe`."
        )
        if not (sweep.rules or sweep.search):  # those have chosen epochs and configs by what it gave before
            advice += f' Or keep the edit, and add `version: "{before.version}"` and `score: evaluate` to the sweep.'
        yield advice


def shared_file_warning(sweep: Sweep[Trainable], scorer: Scorer) -> Iterator[str]:
    source = sweep.trainable.source
    if source and scorer.module in source.modules and sweep.version == sweep.trainable.version:
        yield (
            f"warning: the score {scorer.name} is in {scorer.module}, which is part of the trainable's code, so an "
            "edit to it trains every run again. Move it to a file of its own."
        )


def _without_evaluate(texts: Mapping[str, str], entry: str) -> dict[str, str]:
    """Returns a digest of each module, without `evaluate` methods and the functions and imports that only they use."""
    trees = {name: ast.parse(text) for name, text in texts.items()}
    for node in (node for tree in trees.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        node.body = [part for part in node.body if getattr(part, "name", "") != "evaluate"] or [ast.Pass()]
    while _drop_unused(list(trees.values()), entry):
        pass
    return Source(modules={name: Module("", ast.unparse(tree)) for name, tree in trees.items()}).digests()


def _drop_unused(trees: list[ast.Module], entry: str) -> bool:
    """Removes the top-level functions and imports that nothing names, and says whether there were any."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    used = {entry, "*", *(getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes)}
    used |= {node.name for node in nodes if isinstance(node, ast.alias) and node.asname in used - {None}}

    def is_used(part: ast.stmt) -> bool:
        if isinstance(part, ast.Import | ast.ImportFrom):
            part.names = [alias for alias in part.names if (alias.asname or alias.name.partition(".")[0]) in used]
            return bool(part.names)
        return not isinstance(part, ast.FunctionDef) or part.name in used

    before = sum(len(tree.body) for tree in trees)
    for tree in trees:
        tree.body = [part for part in tree.body if is_used(part)]
    return sum(len(tree.body) for tree in trees) < before
