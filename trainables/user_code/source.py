"""A snapshot of a user's code: the trainable's module, and the local modules that it imports.

The snapshot gives the trainable its version, and is what workers import. So an edit during a launch reaches no run.
"""

import ast
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from .importer import IMPORTER, Module

NEIGHBOURS_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Source:
    """`modules` are by dotted name, installed or below `roots`.

    `libraries` are the other top-level imports, and what is imported from the reserved ones, such as "ray.air".
    """

    roots: tuple[Path, ...] = ()
    modules: Mapping[str, Module] = field(default_factory=dict)
    libraries: frozenset[str] = frozenset()

    def digest(self) -> str:
        """Depends on the code alone: not on comments, docstrings, layout, paths or Python's version."""
        return _digest([(name, _outline(ast.parse(self.modules[name].text))) for name in sorted(self.modules)])

    def digests(self) -> dict[str, str]:
        """Likewise, of each module."""
        return {name: _digest(_outline(ast.parse(module.text))) for name, module in self.modules.items()}

    def neighbours(self) -> dict[Path, bytes]:
        """The Python files beside the code, and in the packages there, for imports that no statement names."""
        found, room, folders = {}, NEIGHBOURS_BYTES, list(dict.fromkeys(self.roots))
        for folder in folders:
            for path in sorted(folder.glob("*.py")):
                with suppress(OSError):
                    if (size := path.stat().st_size) <= room:
                        found[path], room = path.read_bytes(), room - size
            folders += [init.parent for init in sorted(folder.glob("*/__init__.py")) if not init.parent.is_symlink()]
        return found

    def unpacked(self, folder: Path, neighbours: Mapping[Path, bytes]) -> "Source":
        """For a machine that lacks the user's files: the same code, with real files below `folder`."""

        def moved(path: Path | str) -> Path:
            return folder / os.path.normpath(path).lstrip("/")

        for path, content in {**neighbours, **{Path(m.path): m.text.encode() for m in self.modules.values()}}.items():
            moved(path).parent.mkdir(parents=True, exist_ok=True)
            moved(path).write_bytes(content)
        modules = {name: Module(str(moved(module.path)), module.text) for name, module in self.modules.items()}
        return Source(tuple(map(moved, self.roots)), modules, self.libraries)

    def import_module(self, name: str) -> ModuleType:
        return IMPORTER.load(name, self.roots, self.modules)

    @contextmanager
    def inspected(self, name: str) -> Iterator[ModuleType]:
        """The module, for a look. Afterwards the process has its own modules of these names again."""
        from .script_settings import script_settings_undone  # a runner must not import what this does

        try:
            with script_settings_undone():
                yield self.import_module(name)
        finally:
            if not IMPORTER.busy:
                IMPORTER.serve((), {})


def _digest(outline: object) -> str:
    import hashlib  # it brings OpenSSL along, which a runner has no use for

    return hashlib.sha256(ascii(outline).encode()).hexdigest()[:16]


def _is_prose(node: object) -> bool:
    """A docstring, or a block that has been put in quotes."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _outline(node: object) -> object:
    """ast.dump without what Python's versions disagree on: empty fields, and empty pieces of f-strings."""
    if isinstance(node, ast.JoinedStr):
        return ["JoinedStr", *(_outline(v) for v in node.values if not isinstance(v, ast.Constant) or v.value != "")]
    if isinstance(node, ast.AST):
        fields = [(name, _outline(value)) for name, value in ast.iter_fields(node)]
        return [type(node).__name__, *((name, value) for name, value in fields if value not in (None, []))]
    return [_outline(item) for item in node if not _is_prose(item)] if isinstance(node, list) else node
