"""Trains many runs of one `Packable`: recorded, packed or alone, and each as a plain loop would.

`step` is one training step, written for one run. `alone` calls it as it is, `packed/` calls it for many runs at once,
and `recorded/` repeats what a pack did. The engine works with values and bytes, and knows nothing of the storage.

- `training` is the entry point. It regroups runs that can't share a pack, and splits a pack that fails or is too large.
- `choosing`, `habits` and `settings` try a model before it trains. `comparison` holds a pack to the plain loop.
- `epochs` is the training loop, and `way` is the base class of `Alone` and `Pack`.
- `feed`, `draws` and `keyed` give each step its examples, its numbers and its random draws.
- `state/` finds, saves and restores a run's state. `checkpoint` and `weights` turn that into bytes.
- `members/` has the tensors and numbers that hold a value for each run of a pack. The code calls such a run a member.
- `native/` has our own kernels for a CPU, and `speed/` the choices of pack size, threads and compilation.
"""

from .device import claim_device
from .speed.mode import Mode
from .training import train_pack
from .weights import restore_model

__all__ = ["Mode", "claim_device", "restore_model", "train_pack"]
