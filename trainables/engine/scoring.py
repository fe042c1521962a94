"""Evaluates a pack's members: one by one, or many in one pass where the model allows it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import torch

from ..outputs import Outputs, sort_outputs
from . import draws
from .feed import Feed
from .probe import Unpackable
from .stack import Stack

#: Enough to keep a GPU busy while the next kernels are launched, and few enough for a small one's memory.
AT_ONCE = 16


def score_one(stack: Stack, feed: Feed, member: int, seed: int, epoch: int) -> Outputs:
    with stack.plain(member) as module, draws.seeded(feed.device, "evaluation", seed, epoch):
        try:
            return sort_outputs(module.evaluate(feed.data[member], feed.configs[member]))
        except RuntimeError as error:
            if stack.size > 1 and re.search("vmap|Batched|have storage", str(error)):
                raise Unpackable("evaluate() reads a tensor that loss() kept in a plain attribute") from None
            raise


def score_together(stack: Stack, feed: Feed, members: Sequence[int]) -> dict[int, Outputs]:
    """Those that it leaves out, as when one of them raises, are to be scored one by one."""
    results: dict[int, Outputs] = {}
    for group in _groups(feed, members):
        configs = [feed.configs[member] for member in group]
        numbers = {n: torch.tensor([float(getattr(c, n)) for c in configs], device=feed.device) for n in feed.names}
        with suppress(Exception), torch.no_grad():
            scores = stack.evaluations(group, feed.data[group[0]], configs[0], numbers)
            arrived = {name: values.cpu() for name, values in scores.items()}
            results |= {m: sort_outputs({name: v[i] for name, v in arrived.items()}) for i, m in enumerate(group)}
    return results


def _groups(feed: Feed, members: Sequence[int]) -> Iterator[list[int]]:
    by_data: dict[int, list[int]] = {}
    for member in members:
        by_data.setdefault(id(feed.data[member]), []).append(member)
    for sharing in by_data.values():
        yield from (sharing[start : start + AT_ONCE] for start in range(0, len(sharing) - 1, AT_ONCE))
