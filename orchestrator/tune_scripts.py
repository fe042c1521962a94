"""Lets a script that starts Ray Tune at its top level be imported for its function."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

from ..trainables.importer import EndOfScript
from ..trainables.source import Source


@contextmanager
def without_its_own_sweep(source: Source) -> Iterator[None]:
    """Inside, `ray.init` does nothing, and a script ends where it turns to Tune, which would call its function then."""
    with ExitStack() as undo:
        if "ray" in source.libraries:
            import ray
            from ray import tune

            changes: list[tuple[object, str, object]] = [(ray, name, _nothing) for name in ("init", "shutdown")]
            changes += [(tune, "run", _end), (tune, "run_experiments", _end)]
            changes += [(tune.Tuner, "__init__", _end), (tune.Tuner, "restore", _end)]
            for owner, name, stand_in in changes:
                undo.callback(setattr, owner, name, vars(owner)[name])
                setattr(owner, name, stand_in)
        yield


def _nothing(*_: Any, **__: Any) -> None:
    pass


def _end(*_: Any, **__: Any) -> NoReturn:
    raise EndOfScript
