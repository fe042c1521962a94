"""The table of rules. Each takes the members, an operation and its arguments, of which at least one is a stand-in."""

from collections.abc import Callable
from typing import Any

import torch

from ...members.members import Members

aten = torch.ops.aten

Rule = Callable[[Members, Any, Any, Any], Any]
RULES: dict[Any, Rule] = {}


def rule(*ops: Any) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register
