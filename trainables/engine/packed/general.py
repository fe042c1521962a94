"""The ways to run any operation for a pack: by PyTorch's own batching rule, or member by member."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, _functorch
from torch.utils._pytree import tree_leaves

from ..device import is_out_of_memory
from ..draws import default_generator
from ..members.members import Members
from ..members.stand_ins import span, stacked, stand_in
from ..recorder import as_one_call
from ..torch_insides import written
from .streams import Streams

#: Calls a function of a member as often as it takes, and gives each member's result.
Loop = Callable[[Callable[[int], Any]], list[Any]]
#: Holds a tensor's place among the arguments.
_BLANK = torch.empty(0)


@functools.cache
def outputs_given(op: Any) -> tuple[str, ...]:
    """The names of its `out` arguments."""
    return tuple(argument.name for argument in op._schema.arguments if argument.is_out)


def vectorised(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    """By the rule that `torch.vmap` has."""
    tensors = [value for value in args if isinstance(value, Tensor)]
    if isinstance(args[0], Tensor) and not (any(t.dim() for t in tensors) and all(t.numel() for t in tensors)):
        return one_by_one(members, op, args, kwargs)  # some rules mistake the dimensions of scalars and empty tensors
    if isinstance(args[0], Tensor) and not span(args[0]) and _changes_a_copy(op):
        args = stand_in(members.each(args[0]).clone()), *args[1:]  # some rules would give all members the one copy
    targets = written(op, args, kwargs)
    for tensor in targets:
        members.widen(tensor)
    try:
        result = _under_vmap(members.size, op, args, kwargs)
    except (RuntimeError, IndexError) as error:
        if targets or is_out_of_memory(error):
            raise
        return one_by_one(members, op, args, kwargs)  # the rule lacks this case, or one member's numbers are at fault
    if op._schema.is_mutable and op.overloadpacket.__name__.endswith("_"):
        return args[0]
    # A rule's result may lie in an order that the operation's own never has, and that `view` would refuse.
    return _mapped(result, lambda stack: stand_in(stack.contiguous()))


@functools.cache
def _changes_a_copy(op: Any) -> bool:
    """Whether it has a twin that works in place, as `index_fill` has."""
    return op.namespace == "aten" and hasattr(torch.ops.aten, op.overloadpacket.__name__ + "_")


def _under_vmap(size: int, op: Any, args: Any, kwargs: Any) -> Any:
    def batched(tensor: Tensor) -> Tensor:
        return _functorch._add_batch_dim(stacked(tensor, size), 0, level) if span(tensor) else tensor

    level = _functorch._vmap_increment_nesting(size, "error")
    try:
        with torch._C._PreserveDispatchKeyGuard():
            torch._C._dispatch_tls_set_dispatch_key_excluded(DispatchKey.FuncTorchDynamicLayerFrontMode, False)
            torch._C._dispatch_tls_set_dispatch_key_excluded(DispatchKey.FuncTorchBatched, False)
            result = op._op(*_mapped(args, batched), **{k: _mapped(v, batched) for k, v in kwargs.items()})
            return _mapped(result, lambda tensor: _functorch._remove_batch_dim(tensor, level, size, 0))
    finally:
        _functorch._vmap_decrement_nesting()


def _mapped(value: Any, function: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    return type(value)([_mapped(item, function) for item in value]) if type(value) in (list, tuple) else value


def one_by_one(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    call = _Call(members, op, args, kwargs)
    return call.finish(call.run(call.take_inputs(), lambda each: [each(m) for m in range(members.size)]))


def draw(members: Members, op: Any, args: Any, kwargs: Any, streams: Streams) -> Any:
    """Each member draws from its own state of the generator."""
    call = _Call(members, op, args, kwargs)
    inputs = call.take_inputs()
    device = kwargs.get("device") or (inputs[0].device if inputs else torch.device("cpu"))
    given = (value for value in (*args, *kwargs.values()) if isinstance(value, torch.Generator))
    generator = next(given, None) or default_generator(device)
    takes_shape = op.overloadpacket.__name__.endswith(("_", "_like")) and len(inputs) == 1
    loop = functools.partial(streams.draw, generator, alike=takes_shape or not any(call.differs))
    name = op, repr([leaf for leaf in call.leaves if leaf is not generator]), generator._cdata  # type: ignore[attr-defined]
    return call.finish(as_one_call(functools.partial(call.run, loop=loop), inputs, name))


class _Call:
    """An operation, made once for each member. `run` sees stacks alone, so that a recording can call it again."""

    def __init__(self, members: Members, op: Any, args: Any, kwargs: Any) -> None:
        self.members, self.op = members, op
        self.outs = {name: kwargs[name] for name in outputs_given(op)}
        kwargs = {name: value for name, value in kwargs.items() if name not in self.outs}
        self.out_types = {name: (out.dtype, out.device) for name, out in self.outs.items()}
        self.targets = written(op, args, kwargs)
        for tensor in self.targets:
            members.widen(tensor)
        self.is_in_place = bool(self.targets) and op.overloadpacket.__name__.endswith("_")
        self.leaves = tree_leaves((args, kwargs))
        self.differs = [span(leaf) > 0 for leaf in self.leaves if isinstance(leaf, Tensor)]
        self.args = _mapped(args, lambda _: _BLANK)
        self.kwargs = {name: _mapped(value, lambda _: _BLANK) for name, value in kwargs.items()}

    def take_inputs(self) -> list[Tensor]:
        tensors = [leaf for leaf in self.leaves if isinstance(leaf, Tensor)]
        self.leaves = [None if isinstance(leaf, Tensor) else leaf for leaf in self.leaves]
        return [stacked(t, self.members.size) if span(t) else t for t in tensors]

    def run(self, inputs: Sequence[Tensor], loop: Loop) -> Any:
        size = self.members.size
        columns = [t.unbind() if differs else [t] * size for t, differs in zip(inputs, self.differs, strict=True)]

        def each(member: int) -> Any:
            own = iter([column[member] for column in columns])
            args = _mapped(self.args, lambda _: next(own))
            kwargs = {name: _mapped(value, lambda _: next(own)) for name, value in self.kwargs.items()}
            outs = {name: torch.empty(0, dtype=dtype, device=to) for name, (dtype, to) in self.out_types.items()}
            try:
                return self.op._op(*args, **kwargs, **outs)
            except (RuntimeError, IndexError) as error:
                if is_out_of_memory(error):
                    raise
                return error

        results = self._without_faults(loop(each))
        if not self.is_in_place:
            return self._joined(results)
        for own, result in zip(columns[0], results, strict=True):
            if isinstance(result, Tensor) and result is not own:  # one draw has served several
                own.copy_(result)
        return None

    def _without_faults(self, results: list[Any]) -> list[Any]:
        """A member that raised, or that has ended, takes a neighbour's result."""
        raised, live = [isinstance(result, Exception) for result in results], self.members.live
        if all(raised[m] for m in live):
            raise results[live[0]]
        if any(raised):
            self.members.require(~torch.tensor(raised))
        spare = next(results[m] for m in live if not raised[m])
        return [spare if raised[m] or m not in live else result for m, result in enumerate(results)]

    def _joined(self, results: Sequence[Any]) -> Any:
        if type(results[0]) in (list, tuple):
            return type(results[0])(map(self._joined, zip(*results, strict=True)))
        if not isinstance(results[0], Tensor):
            return self.members.agreed(results)
        if results[0].layout != torch.strided:
            self.members.part("they use a sparse or other non-strided tensor")
        if any(result.shape != results[0].shape for result in results):
            self.members.part(
                "a tensor's shape differs among them, as it may after x[mask] or nonzero()",
                advice="To pack them, use torch.where or multiply by the mask.",
            )
        return torch.stack(list(results))

    def finish(self, stacks: Any) -> Any:
        targets, outs, self.targets, self.outs = self.targets, list(self.outs.values()), [], {}
        if self.is_in_place:
            return targets[0] if self.op._schema.returns else None
        if not outs:
            return _mapped(stacks, stand_in)
        for out, stack in zip(outs, stacks if len(outs) > 1 else [stacks], strict=True):
            if out.shape != stack.shape[1:]:
                out.set_(out.new_empty(stack.shape[1:]))
            self.members.widen(out)
            self.members.each(out).copy_(stack)
        return tuple(outs) if len(outs) > 1 else outs[0]
