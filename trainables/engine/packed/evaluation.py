"""Evaluates a pack's members. For a while the module's tensors are lent plain memory, so any code will do."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from ...outputs import Outputs
from ...packable import Packable
from ..members.numbers import PerMember
from ..members.parting import Parted
from ..scoring import score
from ..state import kinds, snapshots
from ..state.anatomy import Anatomy, readable
from ..state.memory import PlainMemory
from ..state.snapshots import Memory, Snapshot
from ..way import Plan
from .batching import Batching
from .together import Together, evaluate_pack


class Evaluator:
    """A pack reuses one from epoch to epoch, until the model's Python state changes and it no longer `fits`."""

    def __init__(self, plan: Plan, module: Packable, memory: Memory, together: Together) -> None:
        self.plan, self.module, self.memory, self.plain = plan, module, memory, PlainMemory(memory.device)
        self.together = together
        self.pack = pack = plan.surroundings.anatomy(model=module)
        self.things = pack.things(kinds.MEMORY)
        self.rows: dict[str, Sequence[torch.Tensor] | torch.Tensor] = {}
        #: In place of each storage, one for a single member. And the module as it is on those.
        self.lent = {
            path: torch.UntypedStorage(len(memory.rows(thing)[0]), device=thing.device)
            for path, thing in self.things.items()
            if isinstance(thing, torch.UntypedStorage)
        }
        self.lone: Anatomy | None = None
        self.tensors = {path: snapshots.form_of(pack.nodes[path], pack) for path in pack.things(kinds.TENSOR)}
        numbered = (path for path, node in pack.nodes.items() if _has_numbers(tuple(node.parts.values())))
        self.numbered = {path: snapshots.form_of(pack.nodes[path], pack) for path in numbered}

    def fits(self) -> bool:
        return not any(self.pack.changed())

    def scores(self, members: Sequence[int], epoch: int) -> dict[int, Outputs | Exception]:
        self.rows = {path: self.memory.rows(thing) for path, thing in self.things.items()}
        results: dict[int, Outputs | Exception] = {}
        changes: dict[int, Snapshot] = {}

        def alone(member: int) -> Outputs | Exception | None:
            """None if it has changed the model."""
            keep(self._one_by_one([member], epoch))
            return None if member in changes else results[member]

        def keep(scored: Iterator[tuple[int, Outputs | Exception, Snapshot | None]]) -> None:
            for member, result, change in scored:
                results[member] = result
                changes.update({member: change} if change and not isinstance(result, Exception) else {})

        try:
            packed = self.together.scores(members, self.pack.own, alone, lambda group: self._as_pack(group, epoch))
            results |= packed
            keep(self._one_by_one([m for m in members if m not in results], epoch))
        finally:
            snapshots.undo(self.pack)
            for path, thing in self.things.items():
                if isinstance(thing, torch.Generator):
                    self.memory.fill(thing, list(self.rows[path]))
        for path, cache in self.pack.things(kinds.CACHE).items():
            if kinds.OPAQUE in kinds.CACHE.parts(cache, self.pack.own):
                raise Parted(
                    f"functools.cache on {readable(path)} would give them all the same results",
                    advice="To pack them, remove the cache.",
                )
        if changes:
            self._keep(changes, [member for member, result in results.items() if isinstance(result, Outputs)])
        return {member: results[member] for member in members}

    def _lend(self, storages: dict[str, torch.UntypedStorage]) -> dict[str, Any]:
        """Puts the module's tensors on them."""
        snapshots.refill(self.tensors, self.pack, self.things | storages)
        return self.things | storages

    def _one_by_one(self, members: list[int], epoch: int) -> Iterator[tuple[int, Outputs | Exception, Snapshot | None]]:
        lent = self._lend(self.lent)
        lone = None if self.lone is None or any(self.lone.changed()) else self.lone
        sealed: dict[str, Any] = {}
        for member in members:
            for path, thing in lent.items():
                self.plain.fill(thing, [self.rows[path][member]])
            if lone is None or self.numbered:
                own = {path: snapshots.of_member(form, member) for path, form in self.numbered.items()}
                snapshots.refill(own, self.pack, lent | sealed)
                lone = self.lone = self.plan.surroundings.anatomy(model=self.module)
            result = score(self.module, self.plan.feed, member, epoch)
            change = self._change(lone, lent, member)
            if change and lone.things(kinds.SEALED):  # undoing a change to one of these has put a copy in its place
                lone = self.plan.surroundings.anatomy(model=self.module)
                sealed = lone.things(kinds.SEALED)
            yield member, result, change

    def _change(self, lone: Anatomy, lent: dict[str, Any], member: int) -> Snapshot | None:
        """What `evaluate` has done to the member, which is then undone for the next."""
        same = {path for path, thing in lent.items() if torch.equal(self.plain.rows(thing)[0], self.rows[path][member])}
        if len(same) == len(lent) and not any(lone.changed()):
            return None
        try:
            change = snapshots.take(lone.again(), lone, self.plain, [0], same)[0]
        except snapshots.Unsavable as name:
            raise Parted(f"evaluate() makes {name}, which can't be copied") from None
        snapshots.undo(lone)
        return change

    def _keep(self, changes: dict[int, Snapshot], going_on: list[int]) -> None:
        spare, nothing = next(iter(changes.values())), Snapshot({}, {}, {})
        spare = replace(spare, memory={path: row for path, row in spare.memory.items() if path not in self.things})
        states = [changes.get(m, nothing) if m in going_on else spare for m in range(self.memory.size)]
        try:
            snapshots.load(states, self.pack, self.memory)
        except snapshots.Unlike as unlike:
            raise Parted(f"evaluate() leaves {unlike.name} different from run to run") from None

    def _as_pack(self, group: list[int], epoch: int) -> list[Outputs] | None:
        """As a smaller pack, on copies. None if an operation would have raised for one of them."""
        if self.numbered:
            raise Parted("the model holds a Python number that differs among them")
        batching = Batching(len(group), self.memory.device)
        lent = self._lend({path: storage.clone() for path, storage in self.lent.items()})
        try:
            for path, thing in lent.items():
                batching.memory.fill(thing, [self.rows[path][member] for member in group])
            return evaluate_pack(self.module, self.plan.of(group), batching, list(lent.values()), epoch)
        finally:
            snapshots.undo(self.pack)


def _has_numbers(value: Any) -> bool:
    return any(map(_has_numbers, value)) if isinstance(value, tuple) else type(value) is PerMember
