"""A trained model, back from the storage."""

import json
import multiprocessing.util
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..analysis.loading import warn_of_damage
from ..analysis.results import damage_warnings, find_record, open_storage
from ..analysis.store import Code, Record, Storage, StorageError, StoredFile, is_candidate, is_stage_weights
from ..trainables.registry import BUILT_IN, find_trainable
from ..trainables.trainable import Trainable
from ..trainables.user_code.importer import Module
from ..trainables.user_code.source import Source
from .runner.tune_scripts import without_its_own_sweep
from .worker.stored_outputs import fetch_start


def store_code(storage: Storage, trainable: Trainable) -> None:
    """A user's model can then be loaded however its file changes."""
    if trainable.source and trainable.packable:
        folder = Path(trainable.source.modules[trainable.module].path).parent
        modules = {name: (os.path.relpath(m.path, folder), m.text) for name, m in trainable.source.modules.items()}
        storage.add_code(trainable.version, Code(modules=modules))


def load_model(storage: str | os.PathLike[str], run_id: str) -> Any:
    """The run's plain module, on the CPU and in eval mode, with the weights that its metrics are from.

    For a function it is the `ray.tune.Checkpoint` that it reported, in a folder that goes when this process exits. A
    user's model is built by its code as it was at launch, which the storage holds, so load only from storages that you
    trust. A shipped model is refused unless this catsweep has the version of it that was trained.
    """
    store = open_storage(os.fspath(storage))
    record = find_record(store, run_id)
    warn_of_damage(store)
    _require_same_version(record)
    if (weights := store.weights(record)) is None:
        raise StorageError(f"run {run_id} has no weights: {_why_none(record)}")
    try:
        return _checkpoint(weights) if record.provenance.get("mode") == "function" else _module(store, record, weights)
    except StorageError:
        raise
    except Exception as error:
        raise StorageError(f"{store.files.where(record.weights or '')} can't be loaded: {error}") from error


def _require_same_version(record: Record) -> None:
    """Another version of a shipped model may take the weights, and compute something else with them."""
    if record.trainable in BUILT_IN and record.version != (own := find_trainable(record.trainable, Path())[0].version):
        raise StorageError(
            f"run {record.run_id} was trained with version {record.version} of {record.trainable}, and this catsweep "
            f"has version {own}. Load it with the catsweep that trained it "
            f"({record.provenance.get('catsweep_version', 'an earlier one')}), or launch its sweep again and load the "
            "new run."
        )


def _why_none(record: Record) -> str:
    if record.status == "diverged":
        return "it diverged"
    if record.weights and not is_candidate(record.weights):
        return f"{record.weights} is missing from the storage; `catsweep clean` may have removed it"
    if record.weights is None and record.provenance.get("mode") == "function":
        return "its function gave ray.tune.report no checkpoint, or its sweep had `keep: none`"
    return "its sweep's `keep` left them out, or `catsweep clean` removed them. Launch it with `keep: all` and --rerun."


def _checkpoint(weights: bytes) -> Any:
    from .runner.tune_session import unpacked

    folder = _lasting_folder()
    try:
        return unpacked(weights, folder)
    except BaseException:
        shutil.rmtree(folder)
        raise


def _lasting_folder() -> str:
    """Makes a folder that stays until this process exits, as callers often keep only a path."""
    folder = tempfile.mkdtemp(prefix="catsweep-checkpoint-")
    # Unlike `atexit`, this is for one process: a forked child leaves its parent's folders alone, and a pool's worker
    # removes its own.
    multiprocessing.util.Finalize(None, shutil.rmtree, [folder], {"ignore_errors": True}, exitpriority=0)
    return folder


def _module(storage: Storage, record: Record, weights: bytes) -> Any:
    from ..trainables.engine import restore_model

    params = stored_params(storage, record.config, json.loads(record.provenance.get("weights_of", "{}")))
    if record.trainable in BUILT_IN:
        return restore_model(find_trainable(record.trainable, Path())[0].load(), params, record.seed, weights)
    source = stored_source(storage, record)
    name, _, attribute = record.trainable.partition(":")
    with without_its_own_sweep(source), source.inspected(name) as module:
        return restore_model(getattr(module, attribute), params, record.seed, weights)


def stored_params(storage: Storage, config: str, starts: Mapping[str, str] = {}) -> dict[str, Any]:
    """A stored config's JSON as a model takes it, with a path for each data file and folder.

    `starts` names the stored weights that the run started from, by their config's id.
    """

    def with_path(value: dict[str, Any]) -> Any:
        if is_stage_weights(value):
            return str(fetch_start(storage, starts[value["config_id"]], Path(_lasting_folder())))
        return file.place(storage) if (file := StoredFile.of(value)) else value

    return json.loads(config, object_hook=with_path)


def stored_source(storage: Storage, record: Record, today: Source | None = None) -> Source:
    """The code that a user's run was trained with. It is placed where the code of `today` is, to find its files."""
    if (code := storage.code(record.provenance["code"])) is None:
        lack = f"the code of {record.trainable} can't be read from {storage.root}. Launch its sweep again."
        raise StorageError("\n".join([lack, *damage_warnings(storage)]))
    folder = Path(today.modules[record.trainable.partition(":")[0]].path).parent if today else Path()
    modules = {name: Module(os.path.abspath(folder / path), text) for name, (path, text) in code.modules.items()}
    return replace(today or Source(), modules=modules)
