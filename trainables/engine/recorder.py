"""Writes down the operations that a step really runs, with their tensors told apart by their memory."""

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, _get_current_dispatch_mode

from .torch_insides import conjugating, is_composite, needs_conjugates, written

aten = torch.ops.aten

_VALUE_DEPENDENT = frozenset({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape})
#: A tensor that is made from Python's values at every step, and is larger, isn't worth comparing.
LITERAL_BYTES = 2**20
#: Among a call's `writes`, it says that the call runs Python of the model's.
EVERYTHING = "everything"


@dataclass(frozen=True)
class Use:
    """A tensor in the memory called `name`. That is "v3" if the step makes it, and "c3" if it was there before."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def of(name: str, tensor: Tensor) -> "Use":
        return Use(name, tensor.dtype, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


@dataclass(frozen=True)
class Literal:
    """A tensor made from Python's values."""

    content: str
    tensor: Tensor = field(compare=False)


@dataclass(frozen=True)
class Call:
    """`results` is None for each result that is no new memory. It `unpacks` if the function returns several."""

    name: Hashable
    function: Callable[..., Any] = field(compare=False)
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: tuple[Use | None, ...]
    unpacks: bool
    #: The names of the memory that it may change. Every draw changes one called "draw".
    writes: frozenset[str] = frozenset()
    #: If our own kernels ran it: their instructions, and the name of the memory in each slot of those.
    translation: Any = field(default=None, compare=False)
    slots: tuple[str, ...] = ()

    def uses(self) -> Iterator[Use]:
        """Of its arguments."""
        waiting = [*self.args, *self.kwargs.values()]
        for value in waiting:
            if isinstance(value, Use):
                yield value
            elif type(value) is tuple:
                waiting += value


@dataclass(frozen=True)
class Reading:
    """A call after `place` others that tells Python of values: as a number, or else by the shape of its result."""

    call: Call
    value: object
    place: int
    #: The constants that decide it, or "draw".
    sources: frozenset[str]


@dataclass
class _Variable:
    """`sources` are the constants that its value follows from, or None once it depends on a draw."""

    recording: object
    name: str
    dtype: torch.dtype
    sources: frozenset[str] | None


class OtherKernels(Protocol):
    def perform(self, op: Any, args: Any, kwargs: Any) -> tuple[Any, Any, list[Tensor]]:
        """Runs an operation. Returns its result, and a call's `translation` with a tensor for each of its slots."""


class Recorder(TorchDispatchMode):
    """If it is given a `machine`, the machine runs each operation in place of PyTorch."""

    def __init__(self, machine: OtherKernels | None = None) -> None:
        super().__init__()
        self.machine = machine
        self.calls: list[Call] = []
        self.constants: dict[torch.UntypedStorage, str] = {}
        #: The constants that the step writes to, with the type of their numbers.
        self.written: dict[str, torch.dtype] = {}
        self.readings: list[Reading] = []
        self.devices: set[str] = set()
        self.draws = False
        self.gave_up: str | None = None
        self._mark, self._variables = object(), 0

    @property
    def reads_memory(self) -> bool:
        return any(reading.sources for reading in self.readings)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if needs_conjugates(args):
            with conjugating():
                return self.__torch_dispatch__(op, types, args, kwargs)
        with torch._C.DisableTorchFunction():
            if self.gave_up or op.namespace == "profiler":
                return self._perform(op, op._op, args, kwargs)[0]
            if op is aten.lift_fresh.default:
                return self._literal(args[0])
            is_resized = op.overloadpacket in (aten.resize_, aten.resize_as_) or any(
                argument.is_out for argument in op._schema.arguments
            )
            if is_resized or op.namespace not in ("aten", "catsweep"):
                self.gave_up = f"it calls {op.name()}"
            if torch.Tag.inplace_view in op.tags or (op.is_view and not is_composite(op)):
                return op(*args, **kwargs)
            return self.call(op, op._op, args, kwargs)

    def _perform(self, op: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, Any, list[Tensor]]:
        return self.machine.perform(op, args, kwargs) if self.machine and op else (function(*args, **kwargs), None, [])

    def call(self, name: Any, function: Callable[..., Any], args: Any, kwargs: Any, draws: bool = False) -> Any:
        inputs: list[Tensor] = []
        uses = self._uses(tuple(args), inputs), {key: self._uses(value, inputs) for key, value in kwargs.items()}
        sources = None if draws else self._sources(inputs)
        try:
            result, translation, slots = self._perform(None if draws else name, function, args, kwargs)
        except Exception:
            self.gave_up = "it catches an error from a PyTorch operation"  # which may succeed next time
            raise
        outputs = result if isinstance(result, tuple | list) else [result]
        if self.gave_up or not all(is_plain(output) for output in outputs if isinstance(output, Tensor)):
            self.gave_up = self.gave_up or "it uses a complex or a sparse tensor"
            return result
        if not draws and _reads_values(name, args, outputs):
            is_number = not any(isinstance(output, Tensor) for output in outputs)
            call = Call(name, function, *uses, (None,), False)
            decided_by = frozenset({"draw"}) if sources is None else sources
            self.readings.append(Reading(call, result if is_number else None, len(self.calls), decided_by))
            if is_number:
                return result
        self.draws |= draws
        targets = inputs if draws and result is None else [] if draws else written(name, args, kwargs)
        for target in targets:
            if variable := self._variable(target):
                variable.sources = sources
            else:
                self.written[self.constants[target.untyped_storage()]] = target.dtype
        given = {tensor.untyped_storage() for tensor in inputs}
        results = tuple(
            self._new(t, sources) if t is not None and t.untyped_storage() not in given else None for t in outputs
        )
        tensors = (tensor for tensor in (*inputs, *outputs) if isinstance(tensor, Tensor))
        self.devices |= {tensor.device.type for tensor in tensors if not self._is_fixed_number(tensor)}
        if targets or any(results) or all(output is None for output in outputs):
            writes = frozenset(["draw", *map(self._name, inputs)] if draws else map(self._name, targets))
            names = tuple(map(self._name, slots)) if translation else ()
            self.calls.append(Call(name, function, *uses, results, outputs is result, writes, translation, names))
        return result

    def pause(self, name: Hashable, function: Callable[[list[Tensor]], None], tensors: list[Tensor]) -> None:
        """A replay calls the function here, and the function may change these tensors and any constant."""
        uses = self._uses(tensors, [])
        if not self.gave_up:
            writes = frozenset([EVERYTHING, *(use.name for use in uses)])
            self.calls.append(Call(name, function, (uses,), {}, (None,), False, writes))

    def _name(self, tensor: Tensor) -> str:
        variable = self._variable(tensor)
        return (
            variable.name
            if variable
            else self.constants.setdefault(tensor.untyped_storage(), f"c{len(self.constants)}")
        )

    def _is_fixed_number(self, tensor: Tensor) -> bool:
        """PyTorch keeps the 1 of `x[0] = 1` on the CPU. A CUDA graph freezes such a number, which does no harm."""
        variable = self._variable(tensor)
        return not tensor.dim() and variable is not None and variable.sources == frozenset()

    def _literal(self, tensor: Tensor) -> Tensor:
        """The step may go on to change it, so each replay starts from a copy."""
        if tensor.nbytes > LITERAL_BYTES or not is_plain(tensor) or not tensor.is_contiguous():
            self.gave_up = "it makes a large tensor from a list or an array (make it once, in __init__)"
            return tensor
        literal = Literal(repr((tensor.dtype, tensor.device, tensor.tolist())), tensor.clone())
        self.calls.append(
            Call(aten.clone.default, torch.clone, (literal,), {}, (self._new(tensor, frozenset()),), False)
        )
        return tensor

    def _variable(self, tensor: Tensor) -> _Variable | None:
        variable = vars(tensor.untyped_storage()).get("variable")
        return variable if variable and variable.recording is self._mark else None

    def _new(self, tensor: Tensor, sources: frozenset[str] | None) -> Use:
        self._variables += 1
        variable = _Variable(self._mark, f"v{self._variables}", tensor.dtype, sources)
        vars(tensor.untyped_storage())["variable"] = variable
        return Use.of(variable.name, tensor)

    def _uses(self, value: Any, inputs: list[Tensor]) -> Any:
        if isinstance(value, list | tuple):
            return tuple(self._uses(item, inputs) for item in value)
        if not isinstance(value, Tensor):
            return value
        variable = self._variable(value) if is_plain(value) else None
        if not is_plain(value) or (variable and variable.dtype != value.dtype):
            self.gave_up = "it uses a complex or a sparse tensor, or views a tensor as another dtype"
            return None
        inputs.append(value)
        return Use.of(self._name(value), value)

    def _sources(self, inputs: Sequence[Tensor]) -> frozenset[str] | None:
        found: set[str] = set()
        for tensor in inputs:
            variable = self._variable(tensor)
            if variable and variable.sources is None:
                return None
            found |= (variable.sources or set()) if variable else {self.constants[tensor.untyped_storage()]}
        return frozenset(found)


def is_plain(tensor: Tensor) -> bool:
    is_dense = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_dense and not (tensor.is_complex() or tensor.is_neg() or tensor._is_zerotensor())


def _reads_values(op: Any, args: Any, outputs: Sequence[Any]) -> bool:
    if op is aten.index.Tensor:
        return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
    gives_number = any(output is not None and not isinstance(output, Tensor) for output in outputs)
    return gives_number or not _VALUE_DEPENDENT.isdisjoint(op.tags)


def as_one_call(function: Callable[[list[Tensor]], Any], inputs: list[Tensor], name: Hashable) -> Any:
    """For a draw. A replay calls the function again, in place of the operations that it ran."""
    recorder = _get_current_dispatch_mode()
    if not isinstance(recorder, Recorder) or recorder.gave_up:
        return function(inputs)
    with unrecorded():
        return recorder.call(name, function, (inputs,), {}, draws=True)


@contextmanager
def unwatched() -> Iterator[None]:
    """Pauses the profile hook of `outside_calls`, which slows every Python call down."""
    if not callable(watch := sys.getprofile()):
        yield
        return
    sys.setprofile(None)
    try:
        yield
    finally:
        sys.setprofile(watch)


@contextmanager
def unrecorded() -> Iterator[None]:
    if _get_current_dispatch_mode() is None:
        yield
    else:
        with _disable_current_modes():
            yield
