"""Which launches may still be running. Files are removed on its word, so it errs toward yes where `status` wouldn't."""

import socket
from dataclasses import dataclass

from .status import SILENT_SECONDS, is_gone
from .store import Heartbeat, Manifest
from .store.inventory import Inventory, LaunchOfSweep
from .store.items import ItemKind
from .store.storage import LEFTOVER_SECONDS

#: A launch on another machine may be silent for this long, as in an outage or a large export, and still be running.
QUIET_SECONDS = 3600.0
#: A launch may take this long from its manifests to its first heartbeat.
STARTING_SECONDS = 900.0


@dataclass(frozen=True)
class Activity:
    #: For each launch that may be running, why that is thought, in words that follow its id.
    running: dict[str, str]
    #: Recent launches that are taken to have ended, but whose logs and heartbeats are all that says so.
    just_ended: set[str]


def find_activity(inventory: Inventory, now: float) -> Activity:
    """Judges each launch. `now` is by the clock that dates the storage's files."""
    running = {}
    for launch, file in inventory.heartbeat_files().items():
        if reason := _sign_of_life(inventory.heartbeats.get(launch), now - file.written):
            running[launch] = reason
    # A launch writes these as it trains, so if they are at rest and it has no live heartbeat, it is past its start.
    traces = [item for item in inventory.items if item.kind in (ItemKind.LOG, ItemKind.HEARTBEAT)]
    silences = {item.owner: now - item.written for item in sorted(traces, key=lambda item: item.written)}
    have_failures = {key.launch for key in inventory.failures}
    latest = inventory.latest_launches()
    unnamed = silences.keys() - {key.launch for key in inventory.manifest_files}
    just_ended = {launch for launch in unnamed if silences[launch] < STARTING_SECONDS}
    for manifest in inventory.manifests:
        key, launch = LaunchOfSweep.of(manifest), manifest.launch
        is_recent = now - inventory.manifest_files[key].written < STARTING_SECONDS
        if not is_recent or key in inventory.ended_marks or launch in have_failures:
            continue
        if _shows_its_end(inventory, manifest, latest[key.sweep, key.profile] == launch):
            continue
        if launch in silences and silences[launch] >= SILENT_SECONDS:
            just_ended.add(launch)
        else:
            running.setdefault(launch, f"may still be starting, as it began under {STARTING_SECONDS / 60:.0f} min ago")
    return Activity(running, just_ended - running.keys())


def _sign_of_life(beat: Heartbeat | None, silence: float) -> str | None:
    """A fresh heartbeat counts even if its process seems gone, since containers can share a host's name."""
    where = f" on {beat.host}" if beat else ""
    if silence < SILENT_SECONDS:
        return f"was running{where} within the last minute"
    if beat and beat.host == socket.gethostname():
        return f"is running here, as process {beat.pid}" if silence < LEFTOVER_SECONDS and not is_gone(beat) else None
    if silence < QUIET_SECONDS:
        return f"may be running{where}, as it has been silent for under {QUIET_SECONDS / 60:.0f} min"
    return None


def _shows_its_end(inventory: Inventory, manifest: Manifest, is_latest: bool) -> bool:
    """A launch exports each sweep as it ends. Once a later launch has done so too, only the records can tell."""
    if not is_latest:
        return not _has_work(inventory, manifest)
    stored = inventory.manifest_files[LaunchOfSweep.of(manifest)].written
    exported = max((item.written for item in inventory.exports[manifest.sweep, manifest.profile]), default=0.0)
    # S3 dates files to the second.
    return exported > stored or (exported == stored and not _has_work(inventory, manifest))


def _has_work(inventory: Inventory, manifest: Manifest) -> bool:
    pruned = {run_id for entry in manifest.entries if entry.pruning for run_id in entry.run_ids}
    is_missing = any(run_id not in inventory.standing for run_id in manifest.run_ids() - pruned)
    return is_missing or bool(manifest.outdated(inventory.standing)) or manifest.is_undecided()
