"""How each stored sweep stands, also while a launch runs, and which launches there have been."""

import os
import socket
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace

from .exports import canonical
from .in_training import own_runs, watched_metrics
from .report import LaunchChoice, choose
from .results import Results, damage_warnings, find_manifests, nothing_found, open_storage
from .run_names import ConfigNames
from .store import Entry, Failure, Heartbeat, Record, Storage
from .store.training_curves import TrainingCurves
from .text import count, printable

#: A launch beats every 2 s, but not while it exports a large sweep.
SILENT_SECONDS = 60.0
#: How long a heartbeat that seems older is watched for its next beat, as either machine's clock may be wrong.
WATCH_SECONDS = 5.0
FAILURES_SHOWN = 5
RUNS_SHOWN = 5
#: Of the runs in training, so many are shown unless their sweep is named, with so many metrics.
TRAINING_SHOWN, METRICS_SHOWN = 8, 4
NAME_WIDTH = 48

_STATUSES = ("done", "pruned", "diverged", "failed", "pending")


@dataclass(frozen=True)
class Status:
    text: str
    warnings: list[str]


def make_status(location: str, sweep: str | None = None, profile: str | None = None) -> Status:
    """Describes the latest launch of each sweep and profile. A `sweep` that is named shows all of its runs."""
    storage = open_storage(location)
    heartbeats = storage.heartbeats()  # first: a launch that ends meanwhile must not look as if it had stopped short
    manifests = sorted(find_manifests(storage, sweep, profile), key=lambda m: (m.sweep, m.profile))
    if not manifests:
        raise nothing_found([storage], sweep, profile)
    blocks, running = [], _running(storage, heartbeats, {manifest.launch for manifest in manifests})
    training = _training(storage, running)
    for manifest in manifests:
        results = Results.read(storage, manifest)
        failures = _failures(results, storage.failures(manifest), sweep is not None)
        lines = [*_progress(results, heartbeats, running), *_latest(results, training, sweep is not None), *failures]
        blocks.append("".join(f"{printable(line)}\n" for line in lines))
    return Status("\n".join(blocks), damage_warnings(storage))


def list_launches(storages: list[Storage], choice: LaunchChoice) -> str:
    """Returns a line for each launch of each sweep, oldest first."""
    chosen = choose(storages, replace(choice, launches=choice.launches or [""]))
    lines = {}
    for _, manifest in sorted(chosen, key=lambda pair: pair[1].launch):
        what = f"{manifest.sweep} ({manifest.profile_text()}): {count(len(manifest.run_ids()), 'run')}"
        lines[manifest.launch, manifest.sweep] = f"{manifest.launch}  {printable(what)}\n"
    return "".join(lines.values())


def other_launches(storage: Storage) -> list[Heartbeat]:
    """Returns the heartbeats of the launches that are running. It never waits, but needs the right to write."""
    return [beat for beat in storage.recent_heartbeats(SILENT_SECONDS) if not is_gone(beat)]


def runs_in_training(storages: Iterable[Storage], shown: Set[str]) -> dict[str, Record]:
    """Returns a pending record for each run that a running launch is training. `shown` are the launches of interest."""
    alive = ((storage, _running(storage, storage.heartbeats(), shown)) for storage in storages)
    return {run_id: record for own in alive for run_id, record in _training(*own).items()}


def _training(storage: Storage, launches: Set[str]) -> dict[str, Record]:
    curves = (TrainingCurves(storage.files, launch) for launch in sorted(launches))
    return {record.run_id: record for own in curves for record in own.read(storage.histories)}


def _running(storage: Storage, heartbeats: Sequence[Heartbeat], shown: Set[str]) -> set[str]:
    """Returns the launches that are running. One of those `shown` that seems silent is watched for its next beat."""
    times = {beat.launch: beat.time for beat in heartbeats if not is_gone(beat)}
    running = {launch for launch, heard in times.items() if abs(time.time() - heard) < SILENT_SECONDS}
    end = time.monotonic() + min(WATCH_SECONDS, SILENT_SECONDS)
    while (times.keys() & shown) - running and time.monotonic() < end:
        time.sleep(WATCH_SECONDS / 20)
        now = {beat.launch: beat.time for beat in storage.heartbeats()}
        running |= {launch for launch, heard in times.items() if now.get(launch) != heard}
    return running


def is_gone(heartbeat: Heartbeat) -> bool:
    """Whether its process was on this machine, and has ended."""
    if heartbeat.host == socket.gethostname():
        try:
            with suppress(PermissionError):
                os.kill(heartbeat.pid, 0)
        except ProcessLookupError:
            return True
    return False


def _progress(results: Results, heartbeats: Sequence[Heartbeat], alive: Set[str]) -> Iterator[str]:
    manifest = results.manifest
    counts = Counter(map(results.status, manifest.run_ids()))
    undecided = manifest.is_undecided()
    paces = [(b, p) for b in heartbeats for p in b.sweeps if (p.sweep, p.profile) == (manifest.sweep, manifest.profile)]
    running = [(beat, pace) for beat, pace in paces if beat.launch in alive]
    silent = [beat for beat, _ in paces if beat.launch == manifest.launch]
    if running:
        state = "running"
    elif not (counts["pending"] or undecided):
        state = "ended with failures; launch again to retry them" if counts["failed"] else "ended"
    elif silent:
        heard = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(silent[0].time))
        state = f"its launch on {silent[0].host} was last heard from at {heard}; launch again to resume"
    else:
        state = "stopped; launch again to resume"
    yield f"{manifest.sweep} (profile {manifest.profile}): {state}"
    parts = ", ".join(f"{counts[status]:,} {status}" for status in _STATUSES if counts[status] or status == "done")
    yield f"  {count(counts.total(), 'run')}{' so far' if undecided else ''}: {parts}"
    for name, lacking in results.unscored.items():
        yield f"  the score {name} has no result for {count(len(lacking), 'done run')}"
    for beat, pace in running:
        where = f"{pace.training:,} in training on {beat.devices}" if beat.devices else "Ray is starting"
        yield f"  {pace.text}; {where}; launched on {beat.host}, process {beat.pid}"


def _latest(results: Results, training: Mapping[str, Record], everything: bool) -> Iterator[str]:
    """Yields a small table of the runs in training, with each one's latest evaluation."""
    if not (runs := own_runs(results, training)):
        return
    chief, others = watched_metrics(results.manifest, runs)
    metrics, names = [*chief, *others][:METRICS_SHOWN], ConfigNames(results.manifest)
    rows = [["in training", "", "epoch", *map(_shortened, metrics)]]
    for entry, record in runs[: None if everything else TRAINING_SHOWN]:
        config = _shortened(", ".join(names.parts(entry)))
        name, length = ", ".join(filter(None, [config, f"seed {record.seed}"])), entry.config.get("epochs")
        epoch = (f"{record.epoch:.10g}" if record.metrics else "-") + (f"/{length}" if type(length) is int else "")
        values = (f"{record.metrics[metric]:.4g}" if metric in record.metrics else "-" for metric in metrics)
        rows.append([record.run_id, name, epoch, *values])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (text.ljust(widths[i]) if i < 2 else text.rjust(widths[i]) for i, text in enumerate(row))
        yield f"    {'  '.join(cells)}"
    if len(runs) >= len(rows):
        yield f"    and {len(runs) - len(rows) + 1:,} more, which --sweep shows"


def _shortened(text: str) -> str:
    text = printable(text)
    return text if len(text) <= NAME_WIDTH else f"{text[: NAME_WIDTH - 1]}…"


def _failures(results: Results, failures: Sequence[Failure], everything: bool) -> Iterator[str]:
    if not failures:
        return
    entries = results.manifest.entries
    runs = {run: (entry, seed) for entry in entries for seed, run in zip(entry.seeds, entry.run_ids, strict=True)}
    varied = [n for n, v in entries[0].config.items() if any(entry.config.get(n) != v for entry in entries)]
    standing = [(failure, [run for run in failure.runs if _stands(results, failure, run)]) for failure in failures]
    standing = [(failure, own) for failure, failed in standing if (own := [run for run in failed if run in runs])]
    for failure, failed in standing[: None if everything else FAILURES_SHOWN]:
        whose = f"the score {failure.score} of " if failure.score else ""
        yield f"  {whose}{count(len(failed), 'run')} failed: {failure.error}"
        for run in failed[: None if everything else RUNS_SHOWN]:
            node = f", on {failure.runs[run]}" if failure.runs[run] else ""
            yield f"    {run}: {_label(*runs[run], varied)}{node}"
        if len(failed) > RUNS_SHOWN and not everything:
            yield f"    and {len(failed) - RUNS_SHOWN:,} more"
        yield from (f"    | {line.expandtabs()}" for line in failure.traceback.strip().splitlines())
    if len(standing) > FAILURES_SHOWN and not everything:
        yield f"  and {count(len(standing) - FAILURES_SHOWN, 'other error')}, which --sweep shows"


def _stands(results: Results, failure: Failure, run: str) -> bool:
    """Whether no launch has made good a failure since."""
    return run in results.unscored.get(failure.score, ()) if failure.score else results.status(run) == "failed"


def _label(entry: Entry, seed: int, varied: Sequence[str]) -> str:
    values = [f"{name}={canonical(entry.config[name])}" for name in varied if name in entry.config]
    variant = [] if entry.variant == "default" else [entry.variant]
    return ", ".join([*variant, *values, f"seed {seed}"])
