"""Finds what a script or a notebook has changed in its libraries, which a run's own process would lack."""

import sys
from collections.abc import Collection, Iterator
from types import FunctionType

from .homes import importable


def torch_settings() -> list[str]:
    """Returns the statements that give PyTorch those of this process's settings that aren't its defaults."""
    if (torch := sys.modules.get("torch")) is None:
        return []
    calls = []
    if torch.get_default_dtype() != torch.float32:
        calls.append(f"set_default_dtype(_{torch.get_default_dtype()})")
    if torch.are_deterministic_algorithms_enabled():
        warns = torch.is_deterministic_algorithms_warn_only_enabled()
        calls.append(f"use_deterministic_algorithms(True, warn_only={warns})")
    return ["import torch as _torch", *(f"_torch.{call}" for call in calls)] if calls else []


def patches(libraries: Collection[str], modules: Collection[str]) -> Iterator[str]:
    """Yields the name of each function of these libraries, or of their classes, that comes from one of the modules."""
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if package not in libraries or package in sys.stdlib_module_names or not importable(name):
            continue
        variables = dict(getattr(module, "__dict__", {}))
        classes = (own for own in variables.values() if issubclass(type(own), type) and own.__module__ == name)
        for owner, attributes in [(name, variables), *((f"{name}.{own.__name__}", vars(own)) for own in classes)]:
            for attribute, value in attributes.items():
                function = value.__func__ if type(value) in (staticmethod, classmethod) else value
                if type(function) is FunctionType and function.__globals__.get("__name__") in modules:
                    yield f"{owner}.{attribute}"
