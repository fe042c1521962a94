"""Evaluates the members that share their data in one pass, where that gives what each would get alone.

At every evaluation one member goes first, alone. It shows what `evaluate` does, and the pack must agree with it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from ...cuda_state import is_cuda_broken
from ...events import Notice
from ...outputs import Outputs, sort_outputs, summary
from ...packable import Packable
from ..building import numbering_hooks
from ..device import is_out_of_memory
from ..members.numbers import PerMember
from ..members.parting import Parted, place_of
from ..members.stand_ins import is_stand_in, stand_in
from ..recorded.outside_calls import outside_calls
from ..speed import graphs
from ..state.code import OwnCode
from ..torch_insides import raw
from ..way import Plan
from .batching import Batching

#: An operation's Python takes several times as long in a pack, so fewer members are faster one by one.
FEWEST = 8
TOLERANCE = 1e-3
_CHANGES = "evaluate() changes the model"

Alone = Callable[[int], Outputs | Exception | None]
AsPack = Callable[[list[int]], list[Outputs] | None]


class Together:
    """Once it has given up, a notice says why, and it evaluates no one."""

    def __init__(self, plan: Plan, notices: list[Notice]) -> None:
        self.plan, self.notices, self.is_wanted = plan, notices, plan.mode.scores_together
        #: How much more often the pack has agreed than not. Rounding can tip a tie, and so an accuracy, now and then.
        self.trust = 0

    def scores(self, members: Sequence[int], own: OwnCode, alone: Alone, as_pack: AsPack) -> dict[int, Outputs]:
        """Of those that could be evaluated in packs. `alone` gives None for a member whose model it has changed."""
        by_data: dict[int, list[int]] = {}
        for member in members:
            by_data.setdefault(id(self.plan.feed.data[member]), []).append(member)
        results: dict[int, Outputs] = {}
        for sharing in by_data.values():
            if self.is_wanted and len(sharing) >= FEWEST:
                results |= self._of_sharing(sharing, own, alone, as_pack)
        return results

    def _of_sharing(self, sharing: list[int], own: OwnCode, alone: Alone, as_pack: AsPack) -> dict[int, Outputs]:
        # The last is compared, since code that reads memory directly would give everyone the first one's results.
        with outside_calls(own, "evaluate()") as outside, graphs.Peak(self.plan.feed.device) as peak:
            expected = alone(sharing[-1])
        if expected is None or outside:
            return self._give_up(outside[0] if outside else _CHANGES)
        packs = math.ceil(len(sharing) / max(1, self.plan.room // 2 // max(1, peak.bytes)))
        if isinstance(expected, Exception) or len(sharing) // packs < FEWEST:
            return {}
        results: dict[int, Outputs] = {}
        for part in reversed(range(packs)):
            group = sharing[len(sharing) * part // packs : len(sharing) * (part + 1) // packs]
            if (found := self._tried(group, as_pack)) is None:
                break
            if not results and not self._agrees(found[-1], expected):
                break
            results |= dict(zip(group, found, strict=True))
        return results | {sharing[-1]: expected}

    def _tried(self, group: list[int], as_pack: AsPack) -> list[Outputs] | None:
        try:
            return as_pack(group)
        except Parted as parted:
            self._give_up(parted.reason)
        except Exception as error:
            if is_cuda_broken():
                raise
            place = "" if is_out_of_memory(error) else place_of(error)
            self._give_up(f"a pack raises {summary(error).rstrip('.')}{place}")
        return None

    def _agrees(self, found: Outputs, expected: Outputs) -> bool:
        ours, theirs = found.metrics | found.arrays, expected.metrics | expected.arrays
        name = next((name for name in ours | theirs if not _is_close(ours.get(name), theirs.get(name))), None)
        self.trust += 1 if name is None else -1
        if self.trust < 0:
            self._give_up(f"{name} comes out differently in a pack")
        return name is None

    def _give_up(self, reason: str) -> dict[int, Outputs]:
        self.is_wanted = False
        self.notices.append(Notice(f"runs of {self.plan.model.__name__} are evaluated one by one, because {reason}"))
        return {}


def _is_close(ours: Any, theirs: Any) -> bool:
    if ours is None or theirs is None or np.shape(ours) != np.shape(theirs):
        return False
    scale = np.abs(np.nan_to_num(np.asarray(theirs, float), posinf=0, neginf=0)).max(initial=0)
    return bool(np.allclose(ours, theirs, rtol=0, atol=TOLERANCE * scale + 1e-7, equal_nan=True))


def evaluate_pack(
    module: Packable, plan: Plan, batching: Batching, memory: list[Any], epoch: int
) -> list[Outputs] | None:
    """Of a module that stands for the plan's runs, with its storages and generators in `memory`.

    It raises `Parted` if `evaluate` does more than compute, and gives None if it would raise for one of the runs.
    """
    feed, anatomy, before = plan.feed, plan.surroundings.anatomy(model=module), [_bytes(thing) for thing in memory]
    columns = {name: [getattr(config, name) for config in feed.configs] for name in feed.names}
    if module.evaluates_in_packs:
        numbers = {n: stand_in(torch.tensor([*map(float, own)], device=feed.device)) for n, own in columns.items()}
    else:
        numbers = {name: batching.memory.number(column) for name, column in columns.items()}
    config = feed.configs[0].model_copy(update=numbers)
    seeding = batching.seeded("evaluation", feed.seeds, epoch)
    with seeding, numbering_hooks("evaluation", epoch), torch.no_grad(), batching.active():
        scores = module.evaluate(feed.data[0], config)
    if batching.members.faulty.any():
        return None
    if any(anatomy.changed()) or not all(map(torch.equal, before, map(_bytes, memory))):
        raise Parted(_CHANGES)
    leaves, form = tree_flatten(scores)
    each = [_of_each(leaf, batching) for leaf in leaves]
    return [sort_outputs(tree_unflatten([own[m] for own in each], form)) for m in range(batching.members.size)]


def _bytes(thing: Any) -> Tensor:
    return thing.get_state() if isinstance(thing, torch.Generator) else raw(thing).clone()


def _of_each(value: Any, batching: Batching) -> Any:
    if type(value) is PerMember:
        return value.values
    if not isinstance(value, Tensor):
        return [value] * batching.members.size
    stack = batching.members.each(value.detach()) if is_stand_in(value) else value.detach()[None]
    array = stack.to("cpu", torch.float32 if stack.dtype == torch.bfloat16 else None).numpy()
    return np.broadcast_to(array, (batching.members.size, *value.shape))
