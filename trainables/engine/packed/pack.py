"""Many runs in one real module, whose tensors stand in for all of theirs."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...config import TAKEN_OUT, Seed, SelectsData, Varies, marked
from ...outputs import Outputs
from ...packable import Packable
from ..feed import StepInputs
from ..members.parting import Parted
from ..members.stand_ins import stand_in
from ..native.machine import NativeMachine, has_kernels
from ..recorded.steppers import Steppers, has_scheduler, scheduled
from ..recorded.steps import RecordedSteps
from ..speed.mode import Mode
from ..state import kinds, snapshots
from ..state.memory import PlainMemory
from ..state.snapshots import Snapshot
from ..torch_insides import raw
from ..way import Plan, Way
from .batching import Batching
from .evaluation import Evaluator
from .together import Together


class Pack(Way):
    def __init__(self, plan: Plan) -> None:
        if plan.mode.bfloat16_products:
            plan = replace(plan, mode=replace(plan.mode, bfloat16=False))
        self.batching = Batching(len(plan.feed.seeds), plan.feed.device)
        self.members = self.batching.members
        super().__init__(plan, _joined(plan, self.batching), self.batching.memory)
        for thing in self.built.things(kinds.MEMORY).values():
            if isinstance(thing, torch.Generator):
                self.batching.streams.keep(thing, self.batching.streams.states(thing))
        # A scheduler changes the step, whatever the model has promised.
        is_promised = plan.model.static_step and not (has_scheduler(self.built) or self.epoch_schedulers)
        mode = replace(plan.mode, compiler=None)
        machine = steppers = None
        if mode.native and has_kernels():
            machine = NativeMachine(self.size, min(plan.threads, self.size), mode.bfloat16_products)
        if mode.native and not is_promised and (kept := scheduled(self.optimizers)):
            steppers = Steppers(kept, self.members, self.active)
        self.recorded = RecordedSteps(
            self._python_step, self.built, self.members, mode, is_promised, self.notices, machine, steppers
        )
        #: Whether a recording holds a rate that changes with every epoch. It is then not worth compiling.
        self.records_each_epoch = bool(self.epoch_schedulers) and steppers is None
        self.evaluator: Evaluator | None = None
        self.together = Together(plan, self.notices)

    @property
    def mode(self) -> Mode:
        return self.recorded.mode

    @property
    def setup_seconds(self) -> float:
        return self.recorded.setup_seconds

    @property
    def may_be_native(self) -> bool:
        return self.device.type != "cpu" or (self.plan.mode.native and not self.recorded.refusal)

    def seeded(self, purpose: str, *key: object) -> AbstractContextManager[object]:
        return self.batching.seeded(purpose, self.feed.seeds, *key)

    def active(self) -> AbstractContextManager[object]:
        return self.batching.active()

    @contextmanager
    def epoch(self, epoch: int) -> Iterator[None]:
        try:
            with super().epoch(epoch):
                if self.records_each_epoch:
                    self.recorded.recordings.clear()
                self.recorded.begin_epoch()
                yield
        except Parted as parted:
            finite = super().finite()
            if parted.ways is None and not all(finite[member] for member in self.members.live):
                ways = [member if not is_finite else None for member, is_finite in enumerate(finite)]
                raise Parted(f"one of them has diverged, and {parted.reason}", ways) from None
            raise

    def take_step(self, inputs: StepInputs) -> None:
        if self.plan.mode.records:
            self.recorded(inputs)
        else:
            self._python_step(inputs)
        self.batching.streams.forget()

    def _python_step(self, inputs: StepInputs) -> None:
        batch = {name: _own(stack) for name, stack in self.feed.examples_at(inputs).items()}
        batch |= {name: _own(stack.clone()) for name, stack in inputs.noise.items()}
        row = _own(inputs.numbers.T.clone(memory_format=torch.contiguous_format))
        vars(row.untyped_storage())["settled"] = True
        numbers = dict(zip(self.feed.names, row.unbind(), strict=True))
        rates = {name: numbers[name] for name in inputs.rates}
        numbers |= {name: _own(stack.clone()) for name, stack in inputs.key.items()}
        with self.active():
            self.step(batch, numbers, rates, inputs.examples)

    def end(self, member: int) -> None:
        self.members.live = [other for other in self.members.live if other != member] or [member]

    def finite(self) -> list[bool]:
        """A member for which an operation would have raised has diverged, or else it must raise alone."""
        finite, faulty = super().finite(), self.members.faulty.tolist()
        if any(faulty[member] and finite[member] for member in self.members.live):
            ways = [member if is_faulty else None for member, is_faulty in enumerate(faulty)]
            raise Parted("a PyTorch operation raises an error for some of them", ways)
        return finite

    def scores(self, members: Sequence[int], epoch: int) -> dict[int, Outputs | Exception]:
        self.enter_eval_mode(epoch)
        if self.evaluator is None or not self.evaluator.fits():
            self.evaluator = Evaluator(self.plan, self.module, self.memory, self.together)
        with self.settings():
            return self.evaluator.scores(members, epoch)

    def states(self, members: Sequence[int], device: torch.device) -> list[Snapshot]:
        self.finite()
        return super().states(members, device)

    def load(self, states: Sequence[Snapshot]) -> None:
        try:
            super().load(states)
        except snapshots.Unlike as unlike:
            raise Parted(f"their checkpoints differ in {unlike.name}", unlike.ways) from None


def _own(stack: Tensor) -> Tensor:
    return stand_in(stack.detach())


def _joined(plan: Plan, batching: Batching) -> Packable:
    """Builds each member's module, and loads them all into the first one's."""
    plain = PlainMemory(plan.feed.device)
    states: list[Snapshot] = []
    for member in reversed(range(batching.members.size)):
        module = plan.module(member)
        _own_memory(module, plan)
        _hide_own_fields(module, plan, member)
        anatomy = plan.surroundings.anatomy(model=module)
        states.insert(0, snapshots.take(anatomy, None, plain, [0])[0])
    if name := next((name for name, p in module.named_parameters() if id(p) not in anatomy.paths), None):
        raise Parted(f"the parameter {name} is stored outside Python, as in a TorchScript module")
    alike = {path for path, form in states[0].forms.items() if all(s.forms.get(path) == form for s in states)}
    states = [replace(s, forms={path: form for path, form in s.forms.items() if path not in alike}) for s in states]
    try:
        snapshots.merged(states, anatomy, batching.memory)
        snapshots.load(states, anatomy, batching.memory)
    except snapshots.Unlike as unlike:
        raise Parted(
            f"{unlike.name} differs from run to run, and a pack allows that only for tensors and numbers", unlike.ways
        ) from None
    for parameter in module.parameters():
        if parameter.requires_grad and parameter.layout == torch.strided:
            batching.members.widen(parameter.detach())
    return module


def _hide_own_fields(module: Packable, plan: Plan, member: int) -> None:
    """Takes the path of a seed's weights out of a config that the module has kept, as a pack can hold only one."""
    kind, configs = plan.model.config_class, plan.feed.configs
    marks = {name for mark in (Varies, SelectsData, Seed) for name in marked(kind, mark)}
    own = {name: getattr(configs[member], name) for name in kind.model_fields if name not in marks}
    own = {name: value for name, value in own.items() if any(getattr(other, name) != value for other in configs)}
    for thing in plan.surroundings.anatomy(model=module).things(kinds.INSTANCE).values() if own else ():
        if isinstance(thing, kind) and all(vars(thing).get(name) == value for name, value in own.items()):
            for name in own:
                del vars(thing)[name]
                vars(thing)[TAKEN_OUT] = name


def _own_memory(module: Packable, plan: Plan) -> None:
    """Moves weights out of memory that can't grow, as that of a file or of an array which the model hasn't kept."""
    weights = (t for t in (*module.parameters(), *module.buffers()) if t.layout == torch.strided and t.is_cpu)
    for storage in {t.untyped_storage() for t in weights if not t.untyped_storage().resizable()}:
        anatomy, copy = plan.surroundings.anatomy(model=module), storage.clone()
        arrays = (node.thing for node in anatomy.nodes.values() if isinstance(node.thing, np.ndarray))
        if not any(np.may_share_memory(array, raw(storage).numpy()) for array in arrays):
            for tensor in anatomy.things(kinds.TENSOR).values():
                if tensor.untyped_storage() is storage:
                    tensor.data = kinds.Geometry.of(tensor).on(copy)
