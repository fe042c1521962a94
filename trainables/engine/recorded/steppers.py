"""Keeps schedulers and their optimisers in Python, while the rest of the step is recorded.

A scheduler changes Python values at every step. So a replay stops where the step calls `step()` on one of them, and
really calls it. That is safe as long as the rest of the step never looks into them, and they don't change the model.

While a step runs in Python, they belong to a subclass that notices any other access. If they change the model during a
replay, the pack goes back to its last checkpoint and continues without a recording.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_leaves

from ...packable import EachEpoch
from ..members.members import Members
from ..members.parting import Parted
from ..members.stand_ins import span
from ..recorder import Recorder, unrecorded, unwatched
from ..state import kinds
from ..state.anatomy import Anatomy


class Overstepped(Parted):
    """One of them has changed what a recording relies on, in the middle of a step. The pack can go on without one."""


def has_scheduler(state: Anatomy) -> bool:
    """Whether the model or its optimisers hold one of PyTorch's schedulers anywhere."""
    return any(isinstance(thing, LRScheduler) for thing in state.things(kinds.INSTANCE).values())


def scheduled(optimizers: Any) -> list[Any]:
    """All of them if there is a scheduler, unless one is neither that nor an optimiser of PyTorch's own."""
    unwrapped = (item.scheduler if isinstance(item, EachEpoch) else item for item in tree_leaves(optimizers))
    steppers = list({id(stepper): stepper for stepper in unwrapped}.values())
    others = [stepper for stepper in steppers if not isinstance(stepper, LRScheduler)]
    is_stock = all(isinstance(each, Optimizer) and type(each).__module__.startswith("torch.optim") for each in others)
    return steppers if is_stock and len(others) < len(steppers) else []


class Steppers:
    def __init__(self, steppers: list[Any], members: Members, active: Callable[[], AbstractContextManager[object]]):
        self.steppers, self.members, self.active = steppers, members, active
        self.classes = {id(stepper): type(stepper) for stepper in steppers}
        self.watched = {kind: self._watched(kind) for kind in set(self.classes.values())}
        self.dispatch_keys = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()

    def left_out(self, state: Anatomy) -> Anatomy:
        """What the model reaches without going through one of them."""
        return Anatomy(state.roots, state.own, lambda thing: id(thing) in self.classes or state.is_data(thing))

    def parameters(self) -> list[list[int]]:
        """Which each optimiser has. A recording knows whose gradients `zero_grad` clears."""
        optimizers = (stepper for stepper in self.steppers if isinstance(stepper, Optimizer))
        return [[id(parameter) for group in each.param_groups for parameter in group["params"]] for each in optimizers]

    @contextmanager
    def watching(self, state: Anatomy) -> Iterator[None]:
        """Around a step in Python, which starts from that state."""
        self.state = state
        with self._as(lambda kind: self.watched[kind]):
            yield

    @contextmanager
    def _as(self, class_for: Callable[[type], type]) -> Iterator[None]:
        before = [type(stepper) for stepper in self.steppers]
        try:
            for stepper in self.steppers:
                object.__setattr__(stepper, "__class__", class_for(self.classes[id(stepper)]))
            yield
        finally:
            for stepper, kind in zip(self.steppers, before, strict=True):
                object.__setattr__(stepper, "__class__", kind)

    def _watched(self, kind: type) -> type:
        def attribute(stepper: Any, name: str) -> Any:
            if name == "__class__":
                return kind
            with self._as(lambda kind: kind):
                value = getattr(stepper, name)
            if name == "step" or (name == "zero_grad" and isinstance(stepper, Optimizer)):
                return functools.partial(self._step if name == "step" else self._unwatched, value)
            self.members.note_unrecordable(f"it reads {name} of an optimiser or a scheduler")
            return value

        def set_attribute(stepper: Any, name: str, value: Any) -> None:
            self.members.note_unrecordable(f"it sets {name} of an optimiser or a scheduler")
            with self._as(lambda kind: kind):
                setattr(stepper, name, value)

        return type(kind.__name__, (kind,), {"__getattribute__": attribute, "__setattr__": set_attribute})

    def _unwatched(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self._as(lambda kind: kind):
            return method(*args, **kwargs)

    def _step(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        recorder = next((mode for mode in _get_current_dispatch_mode_stack() if isinstance(mode, Recorder)), None)
        if args or kwargs or torch.is_autocast_enabled("cpu"):
            self.members.note_unrecordable("it calls step() with arguments, or under autocast")
            return self._unwatched(method, *args, **kwargs)
        with _outside_the_step():
            leaves = [tensor for tensor in self.state.things(kinds.TENSOR).values() if tensor.is_leaf]
            grads = [leaf.grad for leaf in leaves]
            if not _only_grads_changed(self.state):  # a hook or a scheduler's function could read that
                self.members.note_unrecordable("it has a scheduler, and changes a model's attribute before step()")
            if recorder:
                given = [grad for grad in grads if grad is not None]
                spans = [grad if grad is None else span(grad) for grad in grads]
                recorder.pause(method, functools.partial(self._replayed, method, leaves, spans), given)
            unrecordable = self.members.unrecordable
            result = self._unwatched(self._call, method, leaves)
        self.members.unrecordable = unrecordable or (
            None if result is None else "an optimiser's or a scheduler's step() returns a value"
        )
        return result

    def _call(self, method: Callable[[], Any], leaves: list[Tensor]) -> Any:
        grads = [leaf.grad for leaf in leaves]
        with self.active():
            result = method()
        if any(leaf.grad is not grad for leaf, grad in zip(leaves, grads, strict=True)):
            raise Overstepped("an optimiser's step replaces a gradient")
        return result

    def _replayed(self, method: Callable[[], Any], leaves: list[Tensor], spans: list[Any], grads: list[Tensor]) -> None:
        before, given = [leaf.grad for leaf in leaves], iter(grads)
        with torch._C._ForceDispatchKeyGuard(*self.dispatch_keys):
            for leaf, own in zip(leaves, spans, strict=True):
                leaf.grad = None if own is None else _with_span(next(given).detach(), own)
            try:
                self._call(method, leaves)
            finally:
                for leaf, grad in zip(leaves, before, strict=True):
                    leaf.grad = grad


def _with_span(grad: Tensor, own: int) -> Tensor:
    """A replay's memory has none, since only Python needs to know."""
    vars(grad.untyped_storage()).update({"span": own} if own else {})
    return grad


@contextmanager
def _outside_the_step() -> Iterator[None]:
    """With none of the modes that watch it, as in a replay."""
    with ExitStack() as undo:
        undo.enter_context(unwatched())
        undo.enter_context(unrecorded())
        while torch._C._len_torch_function_stack():
            undo.enter_context(torch.overrides._pop_mode_temporarily())
        yield


def _only_grads_changed(state: Anatomy) -> bool:
    return all(
        node.kind is kinds.TENSOR
        and kinds.same_parts(node.parts | {"grad": None}, node.kind.parts(node.thing, state.own) | {"grad": None})
        for node in map(state.nodes.__getitem__, state.changed())
    )
