"""Decides at each step whether a recording may stand in for the model's Python.

It may once two steps have run the same operations on the same memory, and have left all Python state as they found it.
A step reads nothing else, so from that state it is the same program every time.

A model's `static_step` promises that, so its Python state and its outside calls are not examined. Two equal recordings
are still required, and the step may not read a value that changes, or replace a tensor that the next step reads.
"""

import itertools
import time
from collections.abc import Callable, Container
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import torch

from ...events import Notice
from .. import draws
from ..feed import StepInputs
from ..members.members import Members
from ..native.machine import NativeMachine
from ..recorder import EVERYTHING, Recorder, unrecorded
from ..speed import graphs
from ..speed.mode import Mode
from ..state import kinds, snapshots
from ..state.anatomy import Anatomy, readable
from .carrying import carry_over
from .guards import guards
from .outside_calls import outside_calls
from .playing import Player
from .recording import Recording, memory_of
from .steppers import Overstepped, Steppers, has_scheduler

#: A step whose state or operations haven't settled after this many recordings keeps its Python.
TRIES = 6
#: And so does one that takes more paths than this, by the values that it reads.
PATHS = 4
#: Such paths may also spoil each other's recordings for ever. Each costs this many replays, after the first `FREE`.
PRICE, FREE = 4, 24
#: In an epoch with fewer steps, a last one in Python costs our own kernels all that they gain.
SHORT_EPOCH = 8
_READS = "it reads a tensor's value, as .item(), an `if` or x[mask] does"

_Form = tuple[int, tuple[str, ...]]


class RecordedSteps:
    def __init__(
        self,
        step: Callable[[StepInputs], None],
        state: Anatomy,
        members: Members,
        mode: Mode,
        is_promised: bool,
        notices: list[Notice],
        machine: NativeMachine | None,
        steppers: Steppers | None,
    ) -> None:
        self.step, self.members, self.is_promised, self.machine = step, members, is_promised, machine
        self.player, self.notices = Player(mode, members.device, notices), notices
        self.steppers = steppers
        self.base = self.state = steppers.left_out(state) if steppers else state
        self.signature, self.tries, self.has_begun, self.has_played = "", 0, False, False
        #: By the state that the step starts from, and the form of its inputs. Their guards tell those of a list apart.
        self.recordings: dict[tuple[str, _Form], list[Recording]] = {}
        self.inputs: dict[_Form, StepInputs] = {}
        #: Why the step keeps its Python, once that is known.
        self.refusal: str | None = None
        self.credit = PRICE * FREE
        self.setup_seconds, self.is_changing = 0.0, False
        #: None if anything else has run since.
        self.last_played: Recording | None = None

    @property
    def mode(self) -> Mode:
        """What really runs."""
        mode = self.player.mode
        if not self.has_played:
            return Mode(bfloat16=mode.bfloat16, bfloat16_products=mode.bfloat16_products)
        return replace(mode, replay=not (mode.compiler or mode.graph))

    def promises_replays(self, steps: int) -> bool:
        """Whether most of an epoch of so many steps looks set to be replayed. Each size of batch has a try."""
        ends_in_python = any(each.leaves_tensors for known in self.recordings.values() for each in known)
        return not self.refusal and self.tries <= 2 and not (ends_in_python and steps < SHORT_EPOCH)

    def compile(self, compiler: str) -> None:
        self.player.mode = replace(self.player.mode, compiler=compiler)
        for recording in itertools.chain.from_iterable(self.recordings.values()):
            recording.play = None

    def begin_epoch(self) -> None:
        self.last_played = None
        if self.has_begun and not self.refusal and any(self.state.changed()):
            self._look()
        self._drop_stale()  # memory that was shared may have become each member's own

    def __call__(self, inputs: StepInputs) -> None:
        if self.refusal:
            return self.step(inputs)
        if not self.has_begun:  # the first step makes the optimiser's state, and fills caches
            self._in_python(inputs)
            self.has_begun, self.members.unrecordable = True, None
            self.base = self.state = self.state.again()
            return self._look()
        form, ends_stretch = _form(inputs), inputs.ends_stretch
        inputs = self.inputs[form].load(inputs) if form in self.inputs else self.inputs.setdefault(form, inputs.clone())
        known, last, self.last_played = self.recordings.get((self.signature, form), []), self.last_played, None
        recording = next((each for each in known if all(guard.holds() for guard in each.guards)), None)
        if recording and recording is not last and not recording.reads_the_same():
            known.remove(recording)
            recording = None
        if recording is None and self.is_changing:  # recording is slow, so first see whether the state settles
            return self._watch(inputs)
        if recording is None or not recording.is_confirmed:
            return self._record(inputs, recording)
        if ends_stretch and recording.leaves_tensors:
            self._in_python(inputs)
            self._carry_over(recording.recorder.constants)
            return self._look()
        recording.play = recording.play or self._prepared(recording, inputs.examples)
        self.has_played, self.last_played = True, recording
        with torch.no_grad():
            recording.play()
        self.credit += 1
        if self.steppers and (any(self.state.changed()) or not recording.still_fits(self._parameters())):
            raise Overstepped("an optimiser or a scheduler changes the model")
        return None

    def _in_python(self, inputs: StepInputs) -> None:
        """With the kernels that a replay would use."""
        with Recorder(self.machine) if self.machine else nullcontext(), self._watching_steppers():
            self.step(inputs)

    def _carry_over(self, wanted: Container[torch.UntypedStorage] | None) -> None:
        """Not under a promise, where no one would see that something has come to share that memory."""
        with unrecorded():
            now = self.base.again() if not self.is_promised and any(self.state.changed()) else None
        if now:
            carry_over(self.state, now, wanted)

    def _watching_steppers(self) -> AbstractContextManager[None]:
        return self.steppers.watching(self.state) if self.steppers else nullcontext()

    def _prepared(self, recording: Recording, size: int) -> Callable[[], None]:
        graphs.wait(self.members.device)  # or the steps in its queue would count as set-up
        started = time.monotonic()
        # An epoch's short last batch comes too seldom to repay a compilation of its own.
        play = self.player.prepared(recording.recorder, compile=size == max(self.inputs)[0])
        self.setup_seconds += time.monotonic() - started
        return play

    def _record(self, inputs: StepInputs, earlier: Recording | None) -> None:
        key, before, generators = (self.signature, _form(inputs)), self.state, draws.python_states()
        parameters = self._parameters()
        watch: AbstractContextManager[list[str]] = nullcontext([])
        if earlier is not None and not self.is_promised:
            watch = outside_calls(before.own)
        with Recorder(self.machine) as recorder:
            with self._watching_steppers(), watch as outside:
                self.step(inputs)
            # To copy even what is only left behind, such as gradients, costs our own kernels less than a step in
            # Python. And a scheduler, or a step that reads values, may run Python at any time.
            self._carry_over(None if self.machine or self.steppers or recorder.reads_memory else recorder.constants)
        changed = list(before.changed())
        self._look()
        own_guards = guards(recorder, [recorder.constants.get(t.untyped_storage()) for t in inputs.tensors()])
        pauses = any(EVERYTHING in call.writes for call in recorder.calls)
        reason = self.members.unrecordable or recorder.gave_up or next(iter(outside), None)
        if draws.python_states() != generators:
            reason = "it draws from Python's or NumPy's random generator (draw with torch instead)"
        if reason or own_guards is None or (own_guards and self.is_promised) or (pauses and recorder.reads_memory):
            return self._refuse(reason or _READS)
        self.credit -= PRICE if own_guards else 0
        if self.credit < 0:
            return self._refuse(_READS)
        if self.signature == key[0] and earlier and earlier.confirm(recorder):
            self.tries = 0
            return None
        if self.signature == key[0]:
            memory = memory_of(before)
            held = {path: entry for path, entry in memory.items() if entry[0] in recorder.constants}
            leaves_tensors = bool(changed) and (self.is_promised or memory != memory_of(self.state))
            others = [each for each in self.recordings.get(key, []) if each is not earlier]
            if len(others) >= PATHS:
                return self._refuse(f"it takes more than {PATHS} different branches on a tensor's value")
            if (own_guards or pauses) and leaves_tensors:
                also = "steps a scheduler" if pauses else "reads a buffer's value"
                return self._refuse(f"it {also} and also {_left_behind(before, self.state)}")
            self.recordings[key] = [*others, Recording(recorder, held, leaves_tensors, own_guards, parameters)]
            self._drop_stale()
        return self._count_try(key[0], before, changed)

    def _watch(self, inputs: StepInputs) -> None:
        signature, before = self.signature, self.state
        self._in_python(inputs)
        changed = list(before.changed())
        self._look()
        self._count_try(signature, before, changed)

    def _count_try(self, signature: str, before: Anatomy, changed: list[str]) -> None:
        self.tries, self.is_changing = self.tries + 1, self.signature != signature and self.tries > 0
        if self.tries >= TRIES:
            self._refuse(_change_reason(before, changed) if changed else "its operations differ from step to step")

    def _look(self) -> None:
        """Brings the state and its signature up to date."""
        self.state = self.base.again()
        self._drop_stale()
        if self.is_promised:
            return
        if opaque := self.state.opaque():
            self._refuse(f"{opaque[0]} can't be inspected for changes")
        try:
            self.signature = repr(snapshots.forms(self.state, self.base))
        except snapshots.Unsavable as name:
            self._refuse(f"{name} can't be inspected for changes")

    def _parameters(self) -> object:
        return self.steppers and self.steppers.parameters()

    def _drop_stale(self) -> None:
        now, parameters = memory_of(self.state), self._parameters()
        for known in self.recordings.values():
            known[:] = [each for each in known if each.held.items() <= now.items() and each.still_fits(parameters)]

    def _refuse(self, reason: str) -> None:
        if not self.refusal and self.player.mode.graph:
            self.notices.append(Notice(f"the step runs without a CUDA graph, because {reason}"))
        self.refusal, self.has_played = self.refusal or reason, False
        self.recordings.clear()


def _form(inputs: StepInputs) -> _Form:
    return inputs.examples, tuple(inputs.rates)


def _left_behind(before: Anatomy, now: Anatomy) -> str:
    """Says why a step has left a new tensor in the model, which `carry_over` didn't move back."""
    for path, tensor in now.things(kinds.TENSOR).items():
        if tensor.grad_fn is not None:
            advice = "keep its .detach() if you need only its value"
            return f"keeps {readable(path)}, a tensor with an autograd history ({advice})"
    old, new = memory_of(before), memory_of(now)
    path = next(path for path in new | old if new.get(path) != old.get(path))
    return f"replaces the tensor {readable(path)} (update it in place, as with copy_)"


def _change_reason(before: Anatomy, changed: list[str]) -> str:
    name = readable(_first_change(before, changed))
    if not name.startswith("optimizers"):
        return f"it changes {name} in Python (a buffer that is updated in place can be recorded)"
    if has_scheduler(before):
        return f"it changes {name} in Python (a scheduler is recorded only on a CPU, with optimisers of torch.optim)"
    return f"it changes {name} in Python"


def _first_change(before: Anatomy, changed: list[str]) -> str:
    """The path of a part that has changed. One that isn't a tensor's says more."""
    path = min(changed, key=lambda path: before.nodes[path].kind is kinds.TENSOR)
    node = before.nodes[path]
    now = node.kind.parts(node.thing, before.own)
    keys = [key for key in now if isinstance(key, str) and now[key] is not node.parts.get(key)]
    return f"{path}.{keys[0]}" if keys else path
