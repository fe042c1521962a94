"""Sums up the plain values that an import has made, to find those that differ each time, such as a time."""

import sys
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

from .source import Source

#: How many values of each global variable are looked at.
_MOST = 200
#: Their text says all that they hold, and no address.
_PLAIN = {"bool", "int", "float", "str", "PosixPath", "datetime", "date", "struct_time", "UUID"}
_HOLDERS = {"Namespace", "SimpleNamespace"}


def start_values(source: Source) -> dict[str, int]:
    """Returns a checksum for each global variable of the user's modules that are imported."""
    modules = {name: vars(sys.modules[name]) for name in source.modules if name in sys.modules}
    return {
        f"{module}.{name}": zlib.crc32(ascii(list(islice(_values(value, source, 3), _MOST))).encode())
        for module, variables in modules.items()
        for name, value in list(variables.items())
        if not name.startswith("__")
    }


def _values(value: Any, source: Source, depth: int) -> Iterator[object]:
    kind = type(value)
    if kind.__name__ in _PLAIN:
        yield hex(value) if kind is int else value  # Python refuses to write a huge one in decimal
    elif kind.__name__ == "TemporaryDirectory":
        yield value.name
    elif (kind.__module__, kind.__name__) == ("random", "Random"):
        yield hash(value.getstate()[1])
    elif kind.__module__.startswith("numpy.random") and kind.__name__ in ("Generator", "RandomState"):
        yield value.bit_generator.state if kind.__name__ == "Generator" else value.get_state()
    elif (kind.__module__, kind.__name__) == ("torch._C", "Generator"):
        yield value.initial_seed()
    elif depth:
        if kind.__name__ in _HOLDERS or kind.__module__ in source.modules:
            value = getattr(value, "__dict__", ())
        parts = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
        for part in islice(parts, _MOST):
            yield from _values(part, source, depth - 1)
