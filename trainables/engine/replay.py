"""A CPU's counterpart of a CUDA graph: a step's arithmetic, recorded once and replayed without vmap or autograd.

Half of a step's operations only make views. A replay leaves those out, and gives the same numbers bit for bit.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

#: Through these, numbers leave PyTorch for code that a recording can't see.
_EXITS = frozenset({"custom_function_call", "data_ptr", "numpy", "tolist", "__array__", "__dlpack__"})
_VALUE_DEPENDENT = frozenset({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape})


def record(run: Callable[[], None]) -> Callable[[], None] | None:
    """Runs it once, and returns what repeats that on the same inputs' memory. None if something can't be repeated."""
    with _Recorder() as recorder, _Watcher() as watcher:
        run()
    return None if watcher.saw_exit or recorder.gave_up else recorder.function()


class _Watcher(TorchFunctionMode):
    saw_exit = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.saw_exit |= getattr(func, "__name__", "") in _EXITS
        return func(*args, **(kwargs or {}))


@dataclass
class _Variable:
    """Memory that the step itself makes. `tensor` keeps it from being given to another while the recording lasts."""

    name: str
    tensor: Tensor
    geometry: tuple[object, ...]
    last_line: int


def _geometry(tensor: Tensor) -> tuple[object, ...]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and tensor.layout == torch.strided and not (tensor.is_complex() or tensor.is_neg())


class _Recorder(TorchDispatchMode):
    """Writes a line of Python for each operation. What the step doesn't make, such as a weight, is a constant of it."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.constants: dict[str, object] = {}
        self.variables: dict[torch.UntypedStorage, _Variable] = {}
        self.numbers = itertools.count()
        self.gave_up = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Spares each worker the seconds that importing the compiler takes."""
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.gave_up:
            return op(*args, **(kwargs or {}))
        if op is aten.lift_fresh.default:  # torch.tensor(...), which the step may go on to change
            op = aten.lift_fresh_copy.default
        inputs: list[Tensor] = []
        named = (f"**{{{key!r}: {self._text(value, inputs)}}}" for key, value in (kwargs or {}).items())
        arguments = ", ".join([*(self._text(value, inputs) for value in args), *named])
        result = op(*args, **(kwargs or {}))
        outputs = result if isinstance(result, tuple | list) else [result]
        by_position = op is aten.index.Tensor and all(i is None or i.dtype == torch.int64 for i in args[1])
        self.gave_up |= (
            op.namespace != "aten"
            or op.overloadpacket in (aten.resize_, aten.resize_as_, aten.set_)
            or not (by_position or _VALUE_DEPENDENT.isdisjoint(op.tags))
            or not all(output is None or _is_plain(output) for output in outputs)
        )
        if not self.gave_up and torch.Tag.inplace_view not in op.tags:
            self._write(op, arguments, inputs, outputs, unpacks=outputs is result)
        return result

    def _write(self, op: Any, arguments: str, inputs: list[Tensor], outputs: Any, unpacks: bool) -> None:
        given = {tensor.untyped_storage() for tensor in inputs}
        names = [
            "_" if output is None or output.untyped_storage() in given else self._new_variable(output)
            for output in outputs
        ]
        if op._schema.is_mutable or set(names) != {"_"} or not any(output is not None for output in outputs):
            for storage in given & self.variables.keys():
                self.variables[storage].last_line = len(self.lines)
            targets = f"[{', '.join(names)}]" if unpacks else names[0]
            self.lines.append(f"{targets} = {self._constant(op.op)}({arguments})")

    def _new_variable(self, tensor: Tensor) -> str:
        variable = _Variable(f"v{next(self.numbers)}", tensor, _geometry(tensor), len(self.lines))
        self.variables[tensor.untyped_storage()] = variable
        return variable.name

    def _constant(self, value: object) -> str:
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def _text(self, value: object, inputs: list[Tensor]) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(self._text(item, inputs) for item in value)}]"
        if not isinstance(value, Tensor):
            return self._constant(value)
        if not _is_plain(value):
            self.gave_up = True
            return ""
        inputs.append(value)
        if (variable := self.variables.get(value.untyped_storage())) is None:
            return self._constant(value.detach())
        self.gave_up |= variable.tensor.dtype != value.dtype
        geometry = _geometry(value)
        return variable.name if geometry == variable.geometry else f"{variable.name}.as_strided{geometry}"

    def function(self) -> Callable[[], None]:
        """Each variable goes after its last use, so that the next takes memory that is still in the cache."""
        for variable in self.variables.values():
            self.lines[variable.last_line] += f"; del {variable.name}"
        exec("def replay():\n" + "".join(f"    {line}\n" for line in self.lines), self.constants)
        return torch.no_grad()(self.constants["replay"])  # type: ignore[type-var,return-value]
