"""Finds the calls that give the same at every step, such as an `arange` and what is computed from that alone."""

from collections.abc import Sequence

from ..recorder import Call


def split_off_fixed(calls: Sequence[Call]) -> tuple[list[Call], list[Call]]:
    """Returns those calls, and the others. What our own kernels ran stays with them, and so keeps their roundings."""
    changed = {name for call in calls for name in call.writes}
    fixed: set[str] = set()
    once: list[Call] = []
    always: list[Call] = []
    for call in calls:
        made = {use.name for use in call.results if use}
        is_pure = bool(made) and not call.writes and call.translation is None
        if is_pure and changed.isdisjoint(made) and all(use.name in fixed for use in call.uses()):
            fixed |= made
            once.append(call)
        else:
            always.append(call)
    return once, always
