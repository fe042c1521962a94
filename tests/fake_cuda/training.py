"""Trains a pack in whichever process calls it, and gives back plain values."""

from dataclasses import dataclass, replace

import torch
from packs import notices, train

from catsweep.trainables.engine.device import claim_device
from catsweep.trainables.engine.packed import together
from catsweep.trainables.events import Began, Checkpointed, Failed

from . import runtime


@dataclass(frozen=True)
class Training:
    #: Each is by run id. A checkpoint is that after the first epoch.
    finished: dict
    failed: dict
    checkpoints: dict
    notices: list
    waits: int
    #: The size of each pack that was begun.
    packs: list

    def resumed(self, pack):
        return [replace(member, checkpoint=self.checkpoints[member.run_id]) for member in pack]


def trained(model, pack, **options):
    """On the fake GPU if this process has it, and else on the CPU."""
    has_gpu = torch.cuda.is_available()
    if has_gpu:
        claim_device(gpu=False)  # for its speed-ups. It would refuse the GPU of a CPU build.
        together.FEWEST = 2  # the packs here are small
    device = torch.device("cuda:0" if has_gpu else "cpu")
    before = runtime.wait_count().value if has_gpu else 0
    finished, events = train(model, pack, device, checkpoint_seconds=0, **options)
    waits = runtime.wait_count().value - before if has_gpu else 0
    failed = {event.run_id: event.traceback for event in events if isinstance(event, Failed)}
    saved = {event.run_id: event.dump() for event in events if isinstance(event, Checkpointed) and event.epoch == 1}
    packs = [len(event.run_ids) for event in events if isinstance(event, Began)]
    return Training(finished, failed, saved, notices(events), waits, packs)
