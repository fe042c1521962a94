"""Finds what a model does that would go silently wrong in a pack or in a replayed step.

A pack runs one module's Python code on every member's parameters and buffers, and a CUDA graph or a replay runs no
Python at all. So all of a model's state must be in its parameters and buffers.
"""

import inspect
import random
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..packable import Packable

_MODULES_OWN = frozenset(
    {*vars(nn.Module()), "_flat_weights"}
)  # the last is a recurrent layer's list of its parameters
#: The models whose constructors seeded the global generator themselves.
reseeded: WeakSet[Packable] = WeakSet()


def require_trainable(model: Packable) -> None:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not trained:
        raise ValueError(f"{type(model).__name__} has no parameter to train")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise ValueError("a lazy layer has no shape yet. Give it its sizes, or call the module once in __init__.")
    if any(parameter.is_complex() for parameter in trained):
        raise ValueError("the optimiser takes no complex parameters. Keep real pairs, and use view_as_complex.")
    if any(parameter._backward_hooks for parameter in trained):
        raise ValueError("a hook on a parameter would never run. In loss(), mask or scale the parameter itself.")


def cautions(model: Packable) -> Iterator[str]:
    """What is probably not meant, though it trains."""
    name = type(model).__name__
    if model in reseeded:
        yield f"{name} calls torch.manual_seed as it is built, so its seeds may start from the same weights."
    if hasattr(model, "configure_optimizers"):
        yield f"{name}.configure_optimizers is never called. The config's `optimizer`, `lr` and so on take its place."


def unlike(models: Sequence[Packable]) -> str | None:
    """An attribute in which the members differ, and which a pack would take from the first alone."""
    first = _attributes(models[0])
    return next(filter(None, (_difference(first, _attributes(other)) for other in models[1:])), None)


class _PaddedLookups(TorchFunctionMode):
    """Collects the tables that are looked up with a padding row."""

    def __init__(self) -> None:
        super().__init__()
        self.tables: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.embedding and kwargs["padding_idx"] is not None:
            self.tables.append(args[1])
        return func(*args, **(kwargs or {}))


def reason_to_run_plainly(model: Packable, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor]) -> str | None:
    """Why the model must train alone and eagerly, if it must. Give it a spare copy, as it takes two losses."""
    buffers = {name: buffer.detach() for name, buffer in model.named_buffers()}
    with _PaddedLookups() as lookups:
        loss = model.loss(batch, numbers)  # the first call may also fill caches
    if not isinstance(loss, Tensor):
        raise TypeError(f"loss() must return the loss as one tensor, not {type(loss).__name__}")
    if any(parameter.grad is not None for parameter in model.parameters()):
        raise ValueError("loss() calls backward(). Just return the loss: the engine takes the step.")
    before = _attributes(model), _generators(), _shared_variables(model)
    model.loss(batch, numbers)
    for name, buffer in model.named_buffers():
        if name not in buffers or buffers[name].data_ptr() != buffer.data_ptr():
            raise ValueError(f"loss() replaces the buffer {name}. Update it in place, as with copy_().")
    if changed := _difference(before[0], _attributes(model)):
        return f"loss() changes the attribute {changed}, which is no buffer"
    if changed := _difference(before[2], _shared_variables(model)):
        return f"loss() changes the variable {changed}, which is no buffer"
    if before[1] != _generators():
        return "loss() draws from Python's or NumPy's generator, in place of noise()"
    mended = {id(m.weight) for m in model.modules() if isinstance(m, nn.Embedding) and m.padding_idx is not None}
    if not mended >= set(map(id, lookups.tables)):  # see `layers`
        return "loss() calls F.embedding with a padding_idx, in place of nn.Embedding"
    return None


class AttributeWatch:
    """Tells whether `evaluate` changes a plain attribute, which one member would hand on to the next.

    Those that every forward pass sets anew, such as an attention map that is kept for a look, hold no state.
    """

    def __init__(self, spare: Packable, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor]) -> None:
        before = _values(spare)
        spare.loss(batch, numbers)
        self.passing = {name for name, value in _values(spare).items() if value is not before.get(name)}
        self.seen: dict[str, object] = {}

    def changed(self, model: nn.Module) -> str | None:
        """Since the last call."""
        before, self.seen = self.seen, _attributes(model, self.passing)
        return _difference(before, self.seen)


def _attributes(model: nn.Module, left_out: Container[str] = ()) -> dict[str, object]:
    return {name: _contents(value) for name, value in _values(model).items() if name not in left_out}


def _values(model: nn.Module) -> dict[str, object]:
    return {
        f"{path}.{name}".lstrip("."): value
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if name not in _MODULES_OWN
    }


def _shared_variables(model: nn.Module) -> dict[str, object]:
    """The numbers, lists and dicts of its layers' classes, and of the Python modules that define their methods."""
    kinds = {kind for layer in model.modules() for kind in type(layer).__mro__}
    spaces: dict[str, Mapping[str, object]] = {}
    for kind in (kind for kind in kinds if not kind.__module__.startswith("torch.")):
        spaces[kind.__qualname__] = vars(kind)
        spaces |= {f.__module__: f.__globals__ for f in vars(kind).values() if inspect.isfunction(f)}
    return {
        f"{owner}.{name}": _contents(value, depth=1)
        for owner, space in spaces.items()
        for name, value in space.items()
        if isinstance(value, int | float | list | dict) and not name.startswith("__")
    }


def _difference(a: Mapping[str, object], b: Mapping[str, object]) -> str | None:
    return next((name for name in {**a, **b} if a.get(name) != b.get(name)), None)


def _generators() -> object:
    return _contents([random.getstate(), np.random.get_state()])


def _contents(value: object, depth: int = 4) -> object:
    """Something that compares equal for equal values. Parameters and modules are stacked, so they don't count."""
    if isinstance(value, nn.Parameter | nn.Module) or callable(value) or depth < 0:
        return None
    if isinstance(value, torch.Generator):
        value = value.get_state()
    elif isinstance(value, np.random.Generator):
        value = value.bit_generator.state
    if isinstance(value, Tensor):
        if torch._C._functorch.is_functorch_wrapped_tensor(value):  # left behind by a pack's step, and unreadable
            return "packed"
        value = value.detach().to_dense().cpu().double().numpy()
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, int | float | str | np.generic):
        return repr(value)
    if isinstance(value, list | tuple):
        return [_contents(item, depth - 1) for item in value]
    fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    return {str(key): _contents(item, depth - 1) for key, item in fields.items()}
