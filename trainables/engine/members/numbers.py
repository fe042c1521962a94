"""A Python number that differs among a pack's members, such as a learning rate or the result of `loss.item()`."""

import dis
import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from .stand_ins import stand_in

if TYPE_CHECKING:
    from .members import Members

_MODULO = bytes([dis.opmap["BINARY_OP"], 6])


def per_member(values: Sequence[Any], members: "Members", settled: bool) -> Any:
    """A plain number, if the members agree on it."""
    return values[members.live[0]] if members.agree(values) else PerMember(tuple(values), members, settled)


class PerMember:
    """Arithmetic gives another, and in a tensor's operation it becomes a stand-in. Any other use needs them to agree.

    It only passes for a float. As a real subclass, C code would read one member's value from it and tell no one.
    It prints as every member's value, as in [0.44, 0.79], except that `%` formats the first member's.
    """

    __slots__ = ("members", "settled", "values")
    __array_ufunc__ = None

    def __init__(self, values: tuple[Any, ...], members: "Members", settled: bool) -> None:
        self.values, self.members, self.settled = values, members, settled

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.values[0])

    def tensor(self, dtype: torch.dtype, device: torch.device) -> Tensor:
        dtype = torch.int64 if all(isinstance(value, int) for value in self.values) else dtype
        return _tensor(self.values, dtype, device, self.settled)

    def map(self, function: Callable[..., Any], *others: Any) -> list[Any]:
        columns = [other.values if type(other) is PerMember else [other] * len(self.values) for other in others]
        rows, live = list(zip(self.values, *columns, strict=True)), self.members.live
        return [function(*rows[m if m in live else live[0]]) for m in range(len(rows))]

    def __float__(self) -> float:
        caller = sys._getframe(1)
        if caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2] == _MODULO:  # "%.3f" % loss.item()
            return float(self.values[self.members.live[0]])
        return self.members.agreed(self.map(float), self.settled)

    def __format__(self, spec: str) -> str:
        texts = self.map(format, spec)
        return texts[0] if len(set(texts)) == 1 else f"[{', '.join(texts[m] for m in self.members.live)}]"

    def __repr__(self) -> str:
        return format(self)

    def __deepcopy__(self, memo: object = None) -> "PerMember":
        return self

    __copy__ = __deepcopy__

    def __reduce_ex__(self, protocol: object) -> Any:
        value = self.members.agreed(self.values, self.settled)
        return type(value), (value,)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Having this lets it past PyTorch's parser, to the pack's own handler. Outside a step, they must agree."""

        def plain(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(plain, value))
            return value.members.agreed(value.values, value.settled) if type(value) is PerMember else value

        return func(*plain(args), **{name: plain(value) for name, value in (kwargs or {}).items()})


@functools.lru_cache(maxsize=256)
def _tensor(values: tuple[Any, ...], dtype: torch.dtype, device: torch.device, settled: bool) -> Tensor:
    """Kept, so that equal numbers are one constant to a recording."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        tensor = stand_in(torch.tensor(values, dtype=dtype, device=device))
        vars(tensor.untyped_storage()).update({"settled": True} if settled else {})
        return tensor


def _arithmetic(function: Callable[..., Any], must_agree: bool = False) -> Callable[..., Any]:
    def method(self: PerMember, *others: Any) -> Any:
        if not all(isinstance(other, int | float) or hasattr(other, "is_integer") for other in others):
            return NotImplemented
        settled = all(number.settled for number in (self, *others) if type(number) is PerMember)
        values = self.map(function, *others)
        return self.members.agreed(values, settled) if must_agree else per_member(values, self.members, settled)

    return method


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: function(b, a)


_function: Callable[..., Any]
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(PerMember, f"__{_name}__", _arithmetic(getattr(operator, _name)))
    setattr(PerMember, f"__r{_name}__", _arithmetic(_reflected(getattr(operator, _name))))
for _function in (operator.neg, operator.pos, abs, round, math.floor, math.ceil, math.trunc):
    setattr(PerMember, f"__{_function.__name__}__", _arithmetic(_function))
for _function in (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne, operator.index):
    setattr(PerMember, f"__{_function.__name__}__", _arithmetic(_function, must_agree=True))
for _function in (bool, int, hash):
    setattr(PerMember, f"__{_function.__name__}__", _arithmetic(_function, must_agree=True))
