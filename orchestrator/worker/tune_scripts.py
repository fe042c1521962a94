"""Lets a script that starts Ray Tune at its top level be imported for its function."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, NoReturn

from ...trainables.user_code.importer import EndOfScript
from ...trainables.user_code.source import Source

_RESOURCES = ("cluster_resources", "available_resources")


@contextmanager
def replaced(changes: Iterable[tuple[object, str, object]]) -> Iterator[None]:
    """Inside, each owner's attribute of that name is the stand-in."""
    with ExitStack() as undo:
        for owner, name, stand_in in changes:
            if name in vars(owner):
                undo.callback(setattr, owner, name, vars(owner)[name])
            else:
                undo.callback(delattr, owner, name)
            setattr(owner, name, stand_in)
        yield


def without_its_own_sweep(source: Source) -> AbstractContextManager[None]:
    """Inside, `ray.init` does nothing, and a script ends where it turns to Tune, which would call its function then."""
    if "ray" not in source.libraries:
        return nullcontext()
    import ray
    from ray import tune

    changes: list[tuple[object, str, object]] = [(ray, name, _nothing) for name in ("init", "shutdown")]
    changes += [(tune, "run", _end), (tune, "run_experiments", _end)]
    changes += [(tune.Tuner, "__init__", _end), (tune.Tuner, "restore", _end)]
    if not ray.is_initialized():  # a worker has the real ones
        changes += [(ray, name, _itself) for name in ("put", "get")]
        changes += [(ray, name, lambda: defaultdict(float, CPU=1.0)) for name in _RESOURCES]
    return replaced(changes)


def _itself(value: object, **_: Any) -> object:
    return value


def _nothing(*_: Any, **__: Any) -> None:
    pass


def _end(*_: Any, **__: Any) -> NoReturn:
    raise EndOfScript
