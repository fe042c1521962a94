"""Makes a rule's function on stacks one operation on a CPU, so that our own kernels can take its place."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])


def one_operation(schema: str) -> Callable[[Function], Function]:
    """Its first argument, a tensor or a list of them, tells the device. A GPU's compiler still sees the parts."""

    def define(function: Function) -> Function:
        name = schema.partition("(")[0]
        _LIBRARY.define(schema)
        _LIBRARY.impl(name, function, "CompositeExplicitAutograd")
        op = getattr(torch.ops.catsweep, name).default

        @functools.wraps(function)
        def call(first: Any, *rest: Any) -> Any:
            return (op if (first[0] if type(first) is list else first).is_cpu else function)(first, *rest)

        return cast(Function, call)

    return define


_LIBRARY = torch.library.Library("catsweep", "FRAGMENT")
