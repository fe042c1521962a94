"""Trains a case for a few steps in a plain loop, and looks for each mistake that the first engine could make.

Every comparison starts from the plain loop's weights, so rounding doesn't build up from step to step.
"""

import functools
import io
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
from torch import nn

from ..config import Config, typed
from ..engine import draws
from ..packable import defines
from ..settings import engine_choices
from ..user_code.importer import IMPORTER
from ..user_code.source import Source
from .cases import Case, Importing
from .lending import Borrower, EqualDraws, StepResult, Tensors, copied, difference, plain_outcome, state_of
from .python_state import Spy, python_state
from .steps import CPU, Subject, TriedStep

LEAST_STEPS = 4
#: A lent step runs the same kernels as a plain one. A packed one rounds otherwise, and now and then that tips a ReLU.
EXACT, ROUNDED, ROUNDED_STEPS = 1e-5, 1e-2, 3


def fault_of(case: Case, importing: Importing, seconds: float) -> str | None:
    """What the first engine got wrong, if anything. The steps take about `seconds` at most."""
    model = _imported(case, importing)
    if fault := _ignored_setting(model, case):
        return fault
    # The second import has variables of its own, so that the two sides of a comparison don't advance one counter.
    loop = _Loop(case, Subject(model, case), Subject(_imported(case, importing), case))
    deadline = time.monotonic() + seconds
    for step in loop.subject.steps(loop.model.noise()):
        if fault := loop.take(step):
            return fault
        if loop.diverged or (step.number >= LEAST_STEPS and time.monotonic() > deadline):
            break
    return loop.shared_tensor() or loop.lost_hook() or loop.late_parameter() or loop.frozen_python()


def _imported(case: Case, importing: Importing) -> Any:
    source = case.trainable.source or Source()
    IMPORTER.serve((), {})  # which forgets the last import
    with draws.seeded(CPU, "import"), importing(source):
        return case.trainable.load()


def _ignored_setting(model: Any, case: Case) -> str | None:
    config = typed(model.config_class, case.params[0])
    if defines(model, "build_optimizers"):
        return "It never called build_optimizers"
    if config.optimizer not in engine_choices("optimizer"):
        return f"It used Adam for the optimizer {config.optimizer!r}"
    if config.lr_schedule in engine_choices("lr_schedule"):
        return None
    # It took any added value for cosine, also where a config's own schedule starts from the inherited one.
    epochs, inherited = [config.epochs * i / 16 for i in range(16)], Config.schedule
    now = list(map(config.schedule, epochs))
    with patch.object(Config, "schedule", lambda c, e: inherited(c.model_copy(update={"lr_schedule": "cosine"}), e)):
        then = list(map(config.schedule, epochs))
    return f"It used cosine for the lr_schedule {config.lr_schedule!r}" if now != then else None


class _Loop:
    def __init__(self, case: Case, subject: Subject, twin: Subject) -> None:
        self.case, self.subject, self.twin, self.config = case, subject, twin, subject.configs[0]
        self.modules = (case.trainable.source or Source()).modules
        self.model, self.borrower = subject.build(), Borrower(twin.build())
        self.initial = copied(state_of(self.model))
        #: Two more copies, to compare without vmap and under it.
        self.pair = (Borrower(subject.build()), Borrower(twin.build())) if "packed" in case.mode else None
        kind = torch.optim.SGD if self.config.optimizer == "sgd" else torch.optim.Adam
        self.optimizer = kind(self.model.parameters())
        #: For each config, the parameters that have lacked a gradient.
        self.idle: list[set[str]] = [set() for _ in subject.configs]
        #: The backward hooks that have changed a gradient, by their layers, and what vmap has changed at each step.
        self.hooked: list[str] = []
        self.vmap_changed: list[str] = []
        for name, layer in self.model.named_modules():
            for hooks in (layer._backward_hooks, layer._backward_pre_hooks):
                hooks.update({key: functools.partial(self._run_hook, name, hook) for key, hook in hooks.items()})
        self.taken, self.diverged = 0, False
        #: The first step may fill caches, so the second is the one to repeat.
        self.second: tuple[TriedStep, Tensors, StepResult, list[object]] | None = None

    def take(self, step: TriedStep) -> str | None:
        """Compares one step, and then lets the optimiser take it."""
        # Detached views keep the memory from being used again, so that an equal address means the same tensor.
        before, views = copied(state_of(self.model)), {n: t.detach() for n, t in state_of(self.model).items()}
        with draws.seeded(CPU, "audit", step.number):
            plain = plain_outcome(self.model, step.inputs)
        self.taken, self.diverged = self.taken + 1, not bool(plain.loss.isfinite())
        if self.diverged:
            return None
        for name, tensor in state_of(self.model).items():
            if name not in views or tensor.data_ptr() != views[name].data_ptr():
                return f"It lost the new tensor that loss() puts in {name}"
        try:
            with draws.seeded(CPU, "audit", step.number):
                lent = self.borrower.outcome(before, step.inputs)
        except RuntimeError:  # vmap let some of this pass, such as a change of requires_grad, with no effect
            return "It lent the module other tensors, with which loss() doesn't work as it does in a plain loop"
        if (what := difference(plain, lent, EXACT)) and self._is_repeatable:
            return f"It got {what} wrong, as it did with activation checkpointing or a cached reference to a weight"
        if self.config.optimizer != "sgd" and (late := self.idle[step.config] & plain.gradients.keys()):
            return _late(min(late))
        self.idle[step.config] |= set(self.borrower.trained) - plain.gradients.keys()
        self._compare_under_vmap(step, before)
        if step.number == 1:
            self.second = step, before, plain, python_state(self.model, self.modules)
        if self.config.clip_norm is not None:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.config.clip_norm)
        self.optimizer.param_groups[0]["lr"] = step.inputs[1]["lr"].item()
        self.optimizer.step()
        return None

    @functools.cached_property
    def _is_repeatable(self) -> bool:
        """Whether two new modules agree on a step. They don't if it reads a clock, or a generator with no seed."""
        inputs, outcomes = next(self.subject.steps(self.model.noise())).inputs, []
        for subject in (self.subject, self.twin):
            model = subject.build()
            model.load_state_dict(self.model.state_dict())
            with draws.seeded(CPU, "audit"):
                outcomes.append(plain_outcome(model, inputs))
        return difference(outcomes[0], outcomes[1], EXACT) is None

    def _compare_under_vmap(self, step: TriedStep, state: Tensors) -> None:
        outcomes = []
        for borrower, packed in zip(self.pair or (), (False, True), strict=False):
            try:
                with draws.seeded(CPU, "audit", step.number), EqualDraws():
                    outcomes.append(borrower.outcome(state, step.inputs, packed))
            except RuntimeError:  # the first engine had its own forms of a few layers that vmap refuses
                self.pair = None
                return
        if outcomes and (what := difference(outcomes[0], outcomes[1], ROUNDED)) and self._is_repeatable:
            self.vmap_changed.append(what)

    def _run_hook(self, name: str, hook: Callable[..., object], *arguments: object) -> object:
        result = hook(*arguments)
        if result is not None and name not in self.hooked:
            self.hooked.append(name)
        return result

    def _has_moved(self, name: str, state: Tensors) -> bool:
        return name in state and _differs(state[name], self.initial[name])

    def shared_tensor(self) -> str | None:
        """A tensor that training changes, and that a new module has too."""
        own = state_of(self.model)
        for name, tensor in state_of(self.subject.build()).items():
            if self._has_moved(name, own) and tensor.data_ptr() == own[name].data_ptr():
                return f"It started later runs from an earlier run's {name}, which is built outside __init__"
        return None

    def lost_hook(self) -> str | None:
        if "packed" in self.case.mode and self.hooked:
            return f"In a pack it left out the backward hook of {self.hooked[0] or 'the model'}"
        if len(self.vmap_changed) >= min(ROUNDED_STEPS, self.taken):
            return f"In a pack it got {self.vmap_changed[0]} wrong, as it did with a hook on a tensor"
        return None

    def late_parameter(self) -> str | None:
        """A parameter that has had no gradient so far may get one later, if the step can take another branch."""
        still = sorted(name for name in self.idle[0] if not self._has_moved(name, state_of(self.model)))
        if self.config.optimizer == "sgd" or not still or _is_recorded(self.case.mode):
            return None
        if self.case.weights is not None:
            final = torch.load(io.BytesIO(self.case.weights), weights_only=True)
            return next((_late(name) for name in still if self._has_moved(name, final)), None)
        may_branch = self.taken < self.subject.length and (self._python_changed() or self._spied().reads_values)
        return _late(still[0]) if may_branch else None

    def frozen_python(self) -> str | None:
        if self.second is None or not _is_recorded(self.case.mode):
            return None
        (step, state, first, _), changed = self.second, self._python_changed()
        with torch.no_grad():
            for name, tensor in state_of(self.model).items():
                tensor.copy_(state[name])
        with draws.seeded(CPU, "audit", step.number):
            again = plain_outcome(self.model, step.inputs)
        if changed or difference(first, again, EXACT):
            return (
                "It replayed one step, though loss() keeps state in Python, as in a counter, a closure or an iterator"
            )
        if "graph" in self.case.mode and self._spied().draws_on_cpu:
            return "Its CUDA graph repeated one draw that loss() makes on the CPU"
        return None

    def _python_changed(self) -> bool:
        return self.second is not None and self.second[3] != python_state(self.model, self.modules)

    def _spied(self) -> Spy:
        batch, numbers = next(self.subject.steps(self.model.noise())).inputs
        with Spy() as spy:
            self.model.loss(batch, numbers)
        return spy


def _differs(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Another machine may round a model's first weights otherwise."""
    return not torch.allclose(a.detach().double(), b.detach().double(), rtol=1e-5, atol=1e-7, equal_nan=True)


def _is_recorded(mode: str) -> bool:
    return "replay" in mode or "graph" in mode


def _late(name: str) -> str:
    return f"Its Adam counted the steps in which {name} had no gradient"
