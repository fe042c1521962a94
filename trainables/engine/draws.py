"""Every random draw of a run, as a function of its seed and the epoch alone.

So a member's draws never depend on its place in a pack, equal seeds are paired, and the epoch in a checkpoint is the
whole of its random state.
"""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

# Noise is drawn for this many steps at once. It is part of what a seed means: changing it changes every run's numbers.
NOISE_BLOCK = 32


def stream_seed(*key: object) -> int:
    """A seed for one purpose, unrelated to that of any other key."""
    return int.from_bytes(hashlib.sha256("/".join(map(str, key)).encode()).digest()[:4], "big")


def generator(device: torch.device | str, *key: object) -> torch.Generator:
    return torch.Generator(device).manual_seed(stream_seed(*key))


def default_generator(device: torch.device) -> torch.Generator:
    if device.type != "cuda":
        return torch.default_generator
    return torch.cuda.default_generators[torch.cuda.current_device() if device.index is None else device.index]


@contextmanager
def seeded(device: torch.device, *key: object) -> Iterator[None]:
    """Seeds the global generators, for models' own code such as a layer's initialisation."""
    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        seed = stream_seed(*key)
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


def python_states() -> object:
    """Compares equal until something draws from Python's or NumPy's global generator."""
    _, key, *rest = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), rest


def order(seed: int, epoch: int, examples: int, device: torch.device) -> Tensor:
    """The order of the examples in an epoch: (examples,)."""
    return torch.randperm(examples, generator=generator(device, "order", seed, epoch), device=device)


def noise(seed: int, epoch: int, block: int, name: str, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Standard normal draws for the examples of one block of steps: `shape`, which starts with their count."""
    return torch.randn(shape, generator=generator(device, "noise", name, seed, epoch, block), device=device)


def keys(seed: int, epoch: int, steps: int) -> Tensor:
    """For the draws inside each step's loss: (steps, 2) of int32, on the CPU, and so the same for every device."""
    return torch.randint(-(2**31), 2**31, (steps, 2), generator=generator("cpu", "keys", seed, epoch)).int()
