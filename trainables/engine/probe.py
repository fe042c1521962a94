"""Tries a pack of two on one batch, and says why a model can't be packed, if it can't."""

import re
import traceback
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from ..config import Config
from ..events import Notice
from ..outputs import summary
from ..packable import Packable
from . import draws
from .device import is_out_of_memory
from .keyed import keyed_loss
from .stack import Stack, initial_model
from .vetting import unlike

#: Far above the rounding of one forward pass, also where a GPU's convolutions keep only ten bits.
TOLERANCE = {"cpu": 1e-3, "cuda": 1e-2}

#: What vmap's errors mean in a model.
_CAUSES = {
    r"\.item\(\)|data-dependent|data pointer|tensor subclass|doesn't have storage": "it reads a tensor's value",
    "dynamic shape|boolean mask": "a tensor's shape depends on values, as with x[mask]",
    "saved tensor hooks|autograd.Function": "activation checkpointing or a custom autograd.Function doesn't pack",
    "random operation": "it makes a kind of random draw that doesn't pack",
    r"aten::\w*(lstm|gru|rnn)": "recurrent layers don't pack",
    "inplace arithmetic|in-place": "it writes into a tensor from torch.zeros or the like, where x.new_zeros would pack",
}
_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parent))


class Unpackable(Exception):
    """Its text completes "runs train singly, because"."""


def singly(model: type[Packable], reason: object) -> Notice:
    return Notice(f"runs of {model.__name__} train singly, because {reason}")


def require_packable(
    model: type[Packable], config: Config, seed: int, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor]
) -> None:
    """An error that the plain module raises too is the model's own, and passes through."""
    device, seeds = next(iter(batch.values())).device, (seed, seed + 1)
    plain = [initial_model(model, config, own).to(device) for own in seeds]
    if name := unlike(plain):
        raise Unpackable(f"the attribute {name} depends on the seed. As a buffer it would pack.")
    with draws.seeded(device, "vetting"):
        copies = ({name: tensor.clone() for name, tensor in batch.items()} for _ in plain)  # a loss may write to them
        alone = torch.stack([keyed_loss(m.loss, own, numbers).detach() for m, own in zip(plain, copies, strict=True)])
        try:
            stack = Stack(model, [config] * 2, seeds, device)
            packed = stack.losses(*({name: torch.stack([t, t]) for name, t in p.items()} for p in (batch, numbers)))
            torch.autograd.grad(packed.sum(), list(stack.trained.values()), allow_unused=True)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise Unpackable(_explain(error)) from None
    if not torch.allclose(packed, alone, rtol=TOLERANCE[device.type], atol=1e-6, equal_nan=True):
        raise Unpackable(
            "a pack gives another loss than the module alone. Keep lists of layers in an nn.ModuleList, and all else "
            "that depends on the seed in buffers."
        )


def _explain(error: Exception) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_LIBRARIES)]
    place = "".join(f", at line {frame.lineno} of {Path(frame.filename).name}" for frame in frames[-1:])
    known = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, str(error)))
    return next(known, f"a pack raises {summary(error).rstrip('.')}") + place
