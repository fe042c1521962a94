"""Lets the processes that a run spawns import the copy of a script's or a notebook's code, which has no file."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .source import Source


@contextmanager
def importable_by_children(source: Source, scratch: Path) -> Iterator[None]:
    """Puts a folder with such modules on `sys.path`, which `multiprocessing` passes on."""
    tops = {name: own for name, own in source.modules.items() if not ("." in name or own.path.endswith("__init__.py"))}
    written = {name: own for name, own in tops.items() if not os.path.exists(own.path)}
    if not written:
        yield
        return
    import tempfile  # most runners have no use for it

    with tempfile.TemporaryDirectory(prefix="modules-", dir=scratch, ignore_cleanup_errors=True) as folder:
        for name, module in written.items():
            text = f"__file__ = {module.path!r}\nexec(compile({module.text!r}, __file__, 'exec'))\n"
            Path(folder, f"{name}.py").write_text(text, encoding="utf-8")
        sys.path.append(folder)
        try:
            yield
        finally:
            with suppress(ValueError):
                sys.path.remove(folder)
