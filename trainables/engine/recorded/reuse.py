"""Has a pointwise operation write over an input that nothing reads again, which is still in the cache."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from ..recorder import EVERYTHING, Call, Use


def reusing_memory(calls: Sequence[Call]) -> Iterator[Call]:
    last_reader = {use.name: place for place, call in enumerate(calls) for use in call.uses()}
    made: dict[str, Use] = {}
    for place, call in enumerate(calls):
        uses, result = list(call.uses()), call.results[0] if len(call.results) == 1 else None
        spent = (
            use
            for use in uses
            if result
            and last_reader[use.name] == place
            and use == made.get(use.name) == replace(result, name=use.name)
            and all(other == use for other in uses if other.name == use.name)
        )
        if (use := next(spent, None)) and (form := _with_out(call.name)):
            call = replace(call, function=form[0], kwargs=call.kwargs | {form[1]: use})
        made |= {use.name: use for use in call.results if use}
        if EVERYTHING in call.writes:  # Python may keep what it is given
            made = {name: use for name, use in made.items() if name not in call.writes}
        yield call


@functools.lru_cache(maxsize=1024)
def _with_out(op: Any) -> tuple[Any, str] | None:
    """The same operation with an argument to write to, and that argument's name."""
    if torch.Tag.pointwise not in getattr(op, "tags", ()):
        return None
    own = [(argument.name, argument.type) for argument in op._schema.arguments]
    for other in (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads()):
        *given, out = other._schema.arguments or [None]
        # A generated form only copies the ordinary one's result.
        if out and out.is_out and [(a.name, a.type) for a in given] == own and torch.Tag.generated not in other.tags:
            return other._op, out.name
    return None
