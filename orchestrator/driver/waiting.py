"""Refuses or awaits what the cluster lacks, so that a launch never waits in silence, or for ever."""

from ...search_spaces import InputError
from ...search_spaces.sweep import Sweep
from ...trainables.trainable import Trainable
from ..executors.protocol import LaunchError
from ..plan.devices import Devices, Needs
from .progress import Display, duration
from .scheduler import Scheduler

#: Without `wait`: how long a node that was lost may take to be replaced.
REPLACEMENT_SECONDS = 60.0
#: A process starts well within this, unless others hold the cluster.
BUSY_SECONDS = 45.0


def refuse_lacking(sweep: Sweep[Trainable], needs: Needs, devices: Devices) -> None:
    if devices.fits(needs) or (devices.cluster.wait and devices.allows(needs)):
        return
    may_grow = devices.cluster.address and devices.allows(needs)
    text = devices.shortage(needs) + (". To wait for more nodes, add `wait: 15m` under `cluster`." if may_grow else "")
    place = sweep.running.resources.place
    raise place.error(text) if place else InputError(f"{sweep.name}: {text}")


class Waiting:
    def __init__(self, display: Display) -> None:
        self.display = display
        self.lacking_since: dict[Needs, float] = {}
        self.idle_since: float | None = None

    def begin_anew(self) -> None:
        """Forgets how long it has waited. No node can pass its check while the storage is away."""
        self.lacking_since, self.idle_since = {}, None

    def check(self, scheduler: Scheduler, now: float) -> None:
        """Says what the launch waits for. It gives up only once nothing else is left to train."""
        devices, wanted = scheduler.devices, scheduler.wanted()
        patience = devices.cluster.wait or REPLACEMENT_SECONDS
        self.lacking_since = {needs: self.lacking_since.get(needs, now) for needs in wanted if not devices.fits(needs)}
        for needs, since in self.lacking_since.items():
            if devices.lacks_fit_gpus(needs) and not devices.cluster.wait and wanted == self.lacking_since.keys():
                raise LaunchError(devices.shortage(needs))
            self.display.warn(f"waiting up to {duration(patience)} for nodes: {devices.shortage(needs)}")
            if now - since > patience and wanted == self.lacking_since.keys():
                raise LaunchError(f"no suitable node joined within {duration(patience)}: {devices.shortage(needs)}")
        is_training = any(active.placed for active in scheduler.active.values())
        self.idle_since = None if self.lacking_since or is_training else self.idle_since or now
        if self.idle_since and now - self.idle_since > BUSY_SECONDS and devices.cluster.address:
            self.display.warn("waiting for other jobs on the cluster to free the resources that these runs need")
