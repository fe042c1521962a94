"""The fork server for the runners of packs on a CPU. It imports PyTorch and the engine once, while Ray starts."""

import ast
import socket
import sys
from importlib import import_module
from typing import NoReturn

from ...trainables.trainable import Trainable
from . import fork_server
from .performer import keep_compiled_code

_LIBRARIES = "torch._dynamo", "...trainables.engine", "...trainables.borrowing", ".serving"
#: Importing these does nothing that bears on the import of PyTorch.
_INERT = sys.stdlib_module_names | {"numpy", "pydantic", "catsweep"}


def may_serve(trainable: Trainable) -> bool:
    """Whether it can't tell that PyTorch was imported before it. Code may first set a variable that PyTorch reads."""
    if not trainable.packable or trainable.source is None:
        return trainable.packable
    if "." in trainable.module:  # its package is imported first
        return False
    for statement in ast.parse(trainable.source.modules[trainable.module].text).body:
        match statement:
            case ast.Expr(ast.Constant()):
                continue
            case ast.Import(aliases):
                names = [alias.name for alias in aliases]
            case ast.ImportFrom(str(module), level=0):
                names = [module]
            case _:
                return False
        for package in (name.partition(".")[0] for name in names):
            if package not in _INERT:
                return package == "torch"
    return False


def main() -> NoReturn:
    """Its arguments are the descriptors of the listening socket and of the lifeline."""
    listener, lifeline = map(int, sys.argv[1:])
    keep_compiled_code()
    for library in _LIBRARIES:
        import_module(library, __package__)
    fork_server.serve(socket.socket(fileno=listener), lifeline)
