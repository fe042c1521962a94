"""Finds what one run has printed, over all of its launches."""

import re
from dataclasses import dataclass

from .results import damage_warnings, open_storage
from .run_names import ConfigNames, runs_of
from .store import Manifest, Storage, StorageError
from .store.run_logs import RunLogs
from .text import count, some

RUNS_NAMED, LOGS_NAMED = 5, 3


@dataclass(frozen=True)
class LaunchText:
    heading: str
    text: str


@dataclass(frozen=True)
class RunOutput:
    #: Oldest first.
    launches: list[LaunchText]
    #: What explains text that is missing.
    notes: list[str]
    warnings: list[str]


def read_output(location: str, start: str) -> RunOutput:
    """Returns what the run whose id has this start printed, with its traceback wherever it failed."""
    storage = open_storage(location)
    logs, manifests = RunLogs(storage.files, storage.damaged), _manifests_naming(storage, start)
    passages = list(logs.search(start))
    names = {run: "" for _, passage in passages for run in passage.run_ids if run.startswith(start)}
    for manifest in manifests:
        config_names = ConfigNames(manifest)
        for run, entry, seed in runs_of(manifest):
            if run.startswith(start):
                names[run] = f" ({manifest.sweep}, {config_names.of_run(entry, seed)})"
    run_id = _only(names, start, storage)

    texts: dict[str, list[str]] = {}
    packs: dict[str, int] = {}
    for launch, passage in passages:
        texts.setdefault(launch, []).append(passage.text)
        packs[launch] = max(packs.get(launch, 1), len(passage.run_ids))
    unlogged = [manifest for manifest in manifests if manifest.launch not in logs.parts.values()]
    for manifest in unlogged:
        for failure in (failure for failure in storage.failures(manifest) if run_id in failure.runs):
            texts[manifest.launch] = [failure_text(failure.error, failure.traceback)]
    launches = []
    for launch, own in sorted(texts.items()):
        pack = f", in a pack of {packs[launch]}" if packs.get(launch, 1) > 1 else ""
        launches.append(LaunchText(f"run {run_id}{names[run_id]} in launch {launch}{pack}", "".join(own)))

    record, notes = storage.records([run_id]).get(run_id), []
    # A launch after its record found it stored.
    candidates = [m.launch for m in unlogged if record is None or m.launch < record.attempt]
    if earlier := sorted(logs.with_launch_log.intersection(candidates), reverse=True):
        places = some(list(map(storage.log_file, earlier)), LOGS_NAMED, ", ")
        notes.append(
            f"an earlier catsweep kept one log for all runs of a launch. Look for this run's lines in {places}"
        )
    elif not launches:
        notes.append(f"run {run_id}{names[run_id]} {_why_silent(record and record.attempt, manifests, logs)}")
    return RunOutput(launches, notes, damage_warnings(storage))


def failure_text(error: str, traceback: str, what: str = "the run") -> str:
    """Returns the lines with which a run's log ends if it has failed."""
    return f"[catsweep: {what} failed: {error}]\n" + (f"{traceback.rstrip()}\n" if traceback.strip() else "")


def for_terminal(text: str) -> str:
    """Spells out the control characters that could steer a terminal. Colours and a progress bar's returns stay."""
    return re.sub(r"(?!\x1b\[[0-9;]*m)[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def _manifests_naming(storage: Storage, start: str) -> list[Manifest]:
    launches = [(*sweep, launch) for sweep, own in storage.launches().items() for launch in own]

    def naming(launch: tuple[str, str, str]) -> Manifest | None:
        manifest = storage.manifest(*launch)
        return manifest if manifest and any(run.startswith(start) for run in manifest.run_ids()) else None

    return sorted(filter(None, storage.files.each(naming, launches)), key=lambda manifest: manifest.launch)


def _only(names: dict[str, str], start: str, storage: Storage) -> str:
    if not names:
        advice = (
            "`catsweep status` shows the ids of runs that are training or have failed, and runs.parquet has them all."
        )
        problem = f"{storage.root} has no run whose id starts with {start!r}. {advice}"
        raise StorageError("\n".join([problem, *damage_warnings(storage)]))
    if len(names) > 1:
        found = some([run + name for run, name in sorted(names.items())], RUNS_NAMED)
        raise StorageError(f"the ids of {count(len(names), 'run')} start with {start!r}: {found}. Give more of the id.")
    return next(iter(names))


def _why_silent(attempt: str | None, manifests: list[Manifest], logs: RunLogs) -> str:
    """`attempt` is that of the run's record, which sorts after the id of the launch that trained it."""
    if attempt is None:
        return "has printed nothing so far"
    trainer = max((manifest.launch for manifest in manifests if manifest.launch < attempt), default=None)
    if trainer in logs.parts.values():
        return "printed nothing"
    return "has no log here. Its launch kept none, or the log was removed."
