"""What a user should know about the difference from a sweep's last launch."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...analysis.exports import canonical
from ...analysis.store import Inputs, Manifest, Storage
from ...analysis.text import count, some
from ...search_spaces.sweep import Sweep
from ...trainables.command.command import Command
from ...trainables.mentions import mentioned_files
from ...trainables.trainable import Trainable

#: Of a file that is only mentioned, this much is read at each launch.
SAMPLE_BYTES = 2**24
NAMED = 5


def with_inputs(manifest: Manifest, sweep: Sweep[Trainable], storage: Storage) -> Manifest:
    """The manifest, with the place of the user's file or a command's folder, and the hashes of all that is read."""
    reference, folder = sweep.reference
    if isinstance(sweep.trainable, Command):
        place = {"command": sweep.trainable.template.text(), "source": storage.relative(folder.resolve())}
        return manifest.model_copy(update=place | {"inputs": _inputs(sweep)})
    file = reference.rpartition(":")[0]
    source = storage.relative((folder / os.path.expanduser(file)).resolve()) if file.endswith(".py") else None
    return manifest.model_copy(update={"source": source, "inputs": _inputs(sweep)})


def _inputs(sweep: Sweep[Trainable]) -> Inputs:
    files = {file.name: file.sha256 for file in sweep.files}
    if (source := sweep.trainable.source) is None:
        return Inputs(files=files)
    modules, counted = source.digests(), {Path(os.path.normpath(file.path)) for file in sweep.files}
    named: frozenset[Path] = frozenset()
    if isinstance(command := sweep.trainable, Command):
        source = replace(command.python_files(), roots=(sweep.reference[1].resolve(),))
        modules, counted, named = command.script.digests(), {*counted, *command.script.files}, command.script.mentioned
    paths = mentioned_files(source, _texts([point.params for point in sweep.points])) | named
    mentioned: dict[str, str] = {}
    for path in sorted(paths - counted):
        with suppress(OSError), path.open("rb") as file:
            sample = f"{mentioned.get(path.name)} {path.stat().st_size} ".encode() + file.read(SAMPLE_BYTES)
            mentioned[path.name] = hashlib.sha256(sample).hexdigest()[:16]
    return Inputs(modules=modules, files=files, mentioned=mentioned)


def _texts(values: Iterable[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            yield from _texts(value.values() if isinstance(value, dict) else value)


def compared(now: Manifest, before: Manifest | None, storage: Storage, rerun: bool) -> tuple[Manifest, list[str]]:
    """The manifest to store, and remarks on what has changed since the sweep's launch `before`.

    Where stored runs are reused, what they were trained with stays on record, so the warnings come again.
    """
    remarks = list(_changes(before, now, rerun)) if before else []
    if rerun:
        return now, remarks
    if before and (before.trainable, before.version) == (now.trainable, now.version):
        now, reused = now.model_copy(update={"code": before.code}), before
    elif now.inputs.mentioned and (kin := _kin(storage, now)):
        reused = kin
    else:
        return now, remarks
    for name in _edited(reused.inputs.mentioned, now.inputs.mentioned):
        advice = "import it by its name" if name.endswith(".py") else f"make it a parameter, {{file: {name}}}"
        warning = f"warning: {name} has changed, but stored runs are still reused."
        remarks.append(f"{warning} If they read it, add --rerun, or {advice}.")
    mentioned = {name: reused.inputs.mentioned.get(name, own) for name, own in now.inputs.mentioned.items()}
    inputs = Inputs(modules=reused.inputs.modules or now.inputs.modules, files=now.inputs.files, mentioned=mentioned)
    return now.model_copy(update={"inputs": inputs}), remarks


def _kin(storage: Storage, now: Manifest) -> Manifest | None:
    """The last launch of any sweep that shares runs with this one."""
    others = filter(None, (storage.manifest(*name) for name in storage.launched()))
    return max((m for m in others if m.run_ids() & now.run_ids()), key=lambda m: m.launch, default=None)


def _changes(before: Manifest, now: Manifest, rerun: bool) -> Iterator[str]:
    if before.trainable == now.trainable and not rerun:
        yield from _edits(before, now)
    elif before.command and now.command and not rerun:
        yield "the command has changed since the last launch, so that launch's runs are not reused"
    if before.search and now.search:
        logs = {(study.variant, canonical(study.fixed)): study.log for study in before.search.studies}
        if any(logs.get((s.variant, canonical(s.fixed)), s.log) != s.log for s in now.search.studies):
            yield "the search has changed since the last launch, so it starts a new set of trials"
    listed = {run_id for entry in before.entries if entry.phase != "confirm" for run_id in entry.run_ids}
    if dropped := listed - now.run_ids():
        yield f"its tables will no longer list {count(len(dropped), 'run')} of the last launch; stored runs are kept"


def _edits(before: Manifest, now: Manifest) -> Iterator[str]:
    if before.code != now.code:
        edited = _edited(before.inputs.modules, now.inputs.modules)
        what = f"the code of {'the command' if now.command else now.trainable} has changed since the last launch"
        what += f" (in {some(edited, NAMED, ', ')})" if edited else ""
        if before.version == now.version:
            yield f"warning: {what}, but its `version` is pinned, so runs are reused"
        else:
            yield f"{what}, so that launch's runs are not reused"
            yield f'if that edit changes no results, add `version: "{before.version}"` to the sweep to reuse them'
    for name in _edited(before.inputs.files, now.inputs.files):
        yield f"the data in {name} has changed since the last launch, so the runs that used it are not reused"


def _edited(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return sorted(name for name in now if before.get(name, now[name]) != now[name])
