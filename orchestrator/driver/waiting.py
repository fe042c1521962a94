"""A launch never waits in silence, or for ever, for what the cluster doesn't have."""

from ...search_spaces import InputError
from ...search_spaces.sweep import Sweep
from ...trainables.registry import Trainable
from ..plan.devices import Devices, Needs
from ..worker.messages import LaunchError
from .active_jobs import Fleet
from .progress import Display, duration

#: Without `wait`: how long a node that was lost may take to be replaced.
REPLACEMENT_SECONDS = 60.0
#: A process starts well within this, unless others hold the cluster.
BUSY_SECONDS = 45.0


def refuse_lacking(sweep: Sweep[Trainable], needs: Needs, devices: Devices) -> None:
    if devices.fits(needs) or (devices.cluster.wait and devices.allows(needs)):
        return
    may_grow = devices.cluster.address and devices.allows(needs)
    text = devices.shortage(needs) + ". To wait for more nodes, add `wait: 15m` under `cluster`." * bool(may_grow)
    place = sweep.running.resources.place
    raise place.error(text) if place else InputError(f"{sweep.name}: {text}")


class Waiting:
    def __init__(self, display: Display) -> None:
        self.display = display
        self.lacking_since: dict[Needs, float] = {}
        self.idle_since: float | None = None

    def check(self, devices: Devices, fleet: Fleet, now: float) -> None:
        """Gives up only once nothing else is left to train."""
        wanted, patience = set(+fleet.taken), devices.cluster.wait or REPLACEMENT_SECONDS
        self.lacking_since = {needs: self.lacking_since.get(needs, now) for needs in wanted if not devices.fits(needs)}
        for needs, since in self.lacking_since.items():
            self.display.say(f"waiting up to {duration(patience)} for nodes: {devices.shortage(needs)}")
            if now - since > patience and wanted == self.lacking_since.keys():
                raise LaunchError(f"no fitting node came in {duration(patience)}: {devices.shortage(needs)}")
        self.idle_since = None if self.lacking_since or fleet.placed() else self.idle_since or now
        if self.idle_since and now - self.idle_since > BUSY_SECONDS and devices.cluster.address:
            self.display.say("waiting for other jobs on the cluster to free what these runs need")
