"""Sorts a recording's calls into stages, so that those which the kernels can run join up in few long stretches.

PyTorch's calls have the even stages, and stretches the odd ones. Two calls keep their order if one writes to memory
that the other touches. They may share a stretch only if each member keeps to its own part of that memory in both.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..recorder import EVERYTHING, Call, Use
from .instructions import Instruction, renamed
from .machine import NativeMachine
from .stretch import Stretch


@dataclass
class _Node:
    call: Call
    #: None for a call that PyTorch keeps.
    instructions: list[Instruction] | None
    #: For each name of memory: the span to which members keep, or 0.
    spans: dict[str, int]
    writes: set[str]
    stage: int = 0
    #: Each with the least number of stages by which it comes later.
    followers: list[tuple["_Node", int]] = field(default_factory=list)

    def at_least(self, stage: int) -> int:
        return stage + (stage % 2 != (self.instructions is not None))


def joined(calls: Sequence[Call], machine: NativeMachine) -> Iterator[Call]:
    nodes = [_node(call, place) for place, call in enumerate(calls)]
    _stage_early(nodes)
    _stage_late(nodes)
    stages: dict[int, list[_Node]] = defaultdict(list)
    users: dict[str, set[tuple[int, int]]] = defaultdict(set)
    for node in nodes:
        stages[node.stage].append(node)
        for name, span in node.spans.items():
            users[name].add((node.stage, span))
    private = {name for name, uses in users.items() if len(uses) == 1 and min(uses)[1]}
    for stage, own in sorted(stages.items()):
        yield from [_stretch(own, private, machine)] if stage % 2 else (node.call for node in own)


def _node(call: Call, place: int) -> _Node:
    made = {use.name for use in call.results if use}
    if call.translation is None:
        names = {*(use.name for use in call.uses()), *made, *call.writes}
        return _Node(call, None, dict.fromkeys([EVERYTHING, *names], 0), made | call.writes)
    own = {str(slot): name for slot, name in enumerate(call.slots)}
    instructions = [renamed(instruction, own, f"/{place}") for instruction in call.translation.instructions]
    spans = {EVERYTHING: 0}
    for operand in (operand for each in instructions for operand in each.in_memory() if operand.name in call.slots):
        spans[operand.name] = operand.span if spans.get(operand.name, operand.span) == operand.span else 0
    return _Node(call, instructions, spans, made | call.writes)


def _stage_early(nodes: list[_Node]) -> None:
    """Gives each the first stage that it can have."""
    since_written: dict[str, list[_Node]] = defaultdict(list)
    for node in nodes:
        node.stage = node.at_least(0)
        for name, span in node.spans.items():
            earlier = since_written[name]
            for other in earlier if name in node.writes else [other for other in earlier[:1] if name in other.writes]:
                is_apart = node.instructions is not None and not (span and span == other.spans[name])
                other.followers.append((node, is_apart))
                node.stage = max(node.stage, node.at_least(other.stage + is_apart))
            if name in node.writes:
                earlier.clear()
            earlier.append(node)


def _stage_late(nodes: list[_Node]) -> None:
    """What starts from nothing that its stretch has made waits for the stretch that needs it."""
    made_in = {use.name: node.stage for node in nodes for use in node.call.results if use}
    for node in reversed(nodes):
        made = {use.name for use in node.call.results if use}
        is_free = all(made_in.get(name) != node.stage for name in node.spans.keys() - made)
        if node.instructions is not None and node.followers and is_free:
            latest = min(follower.stage - gap for follower, gap in node.followers)
            node.stage = latest - (latest % 2 == 0)


def _stretch(nodes: list[_Node], private: set[str], machine: NativeMachine) -> Call:
    instructions = [instruction for node in nodes for instruction in node.instructions or ()]
    made = {use.name: use for node in nodes for use in node.call.results if use}
    results = [use for name, use in made.items() if name not in private]
    inputs: dict[str, Use] = {}
    touched = {name for node in nodes for name in node.spans} - made.keys()
    for operand in (operand for each in instructions for operand in each.in_memory() if operand.name in touched):
        # A view of all that is touched, so that PyTorch checks that the memory is there.
        length = ((machine.members - 1) * operand.member_step + operand.reach) // operand.dtype.itemsize
        if operand.name not in inputs or inputs[operand.name].shape < (length,):
            inputs[operand.name] = Use(operand.name, operand.dtype, (length,), (1,), 0)
    run = _runner(Stretch(instructions, [*inputs, *(use.name for use in results)]), results, machine)
    return Call(run, run, (tuple(inputs.values()),), {}, tuple(results), unpacks=True)


def _runner(stretch: Stretch, results: list[Use], machine: NativeMachine) -> Callable[[list[Tensor]], list[Tensor]]:
    def run(inputs: list[Tensor]) -> list[Tensor]:
        outputs = [torch.empty_strided(use.shape, use.strides, dtype=use.dtype) for use in results]
        stretch.run([tensor.data_ptr() for tensor in (*inputs, *outputs)], machine.members, machine.threads)
        return outputs

    return run
