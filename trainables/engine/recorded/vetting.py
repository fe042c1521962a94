"""Holds a compiled step to the replay of its recording, since a compiler's fault would else be stored as a result.

A compiler rounds in other places, and some updates are nothing but rounding. So the replay also runs from slightly
other numbers, which shows how far rounding alone can part two steps.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ..recorder import Recorder
from ..torch_insides import raw

#: A change may be off by this share of itself, or by `MARGIN` times what rounding explains.
TOLERANCE, MARGIN = 0.01, 10


def written_memory(recording: Recorder) -> list[Tensor]:
    """All that a step writes to and that outlasts it, as (members, numbers). Shared memory has one row."""
    return [
        raw(storage).view(recording.written[name]).view(storage.nbytes() // vars(storage).get("span", len(storage)), -1)
        for storage, name in recording.constants.items()
        if name in recording.written and len(storage)
    ]


def require_same_step(
    compiled: Callable[[], None], replay: Callable[[], None], recording: Recorder, start: list[Tensor]
) -> None:
    """`start` is a copy of the written memory, from which each of them takes one step."""
    memory = written_memory(recording)
    types = {use.dtype for call in recording.calls for use in call.results if use} | {torch.float32}
    rounding = max(map(_rounding, types))

    def changes(step: Callable[[], None], nudge: float = 0.0) -> Iterator[Tensor]:
        for tensor, before in zip(memory, start, strict=True):
            tensor.copy_(_nudged(before, nudge))
        step()
        return (_numbers(t) - _numbers(_nudged(before, nudge)) for t, before in zip(memory, start, strict=True))

    expected = list(changes(replay))
    noise = [_size(found - own) for found, own in zip(changes(replay, rounding), expected, strict=True)]
    for found, own, tensor, by_chance in zip(changes(compiled), expected, memory, noise, strict=True):
        last_places = _rounding(tensor.dtype) * _size(_numbers(tensor))
        allowed = max(TOLERANCE, MARGIN * rounding) * _size(own) + MARGIN * (by_chance + last_places)
        # Rounding can tip a tie for a few members, but a fault of the compiler's shows in most.
        if (_size(found - own) > allowed).float().mean() >= 0.5:
            raise ValueError("the compiled step's results differ from the uncompiled step's")


def _rounding(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps if dtype.is_floating_point else 0.0


def _nudged(tensor: Tensor, share: float) -> Tensor:
    """Toward zero, so that a number which serves as an index stays in range. It is the same at each call."""
    if not (share and tensor.is_floating_point()):
        return tensor
    generator = torch.Generator(tensor.device).manual_seed(0)
    return (tensor * (1 - 2 * share * torch.rand(tensor.shape, generator=generator, device=tensor.device))).to(tensor)


def _numbers(tensor: Tensor) -> Tensor:
    """A member that has diverged stays in its pack, and counts as zeros."""
    return tensor.to(torch.float32 if tensor.element_size() < 8 else torch.float64).nan_to_num(0.0, 0.0, 0.0)


def _size(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64)
