"""Lets a script that starts Ray Tune at its top level be imported for its function."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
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


def without_its_own_sweep(
    source: Source, address: Callable[[], str | None] = lambda: None
) -> AbstractContextManager[None]:
    """Inside, a script ends where it turns to Tune, which would call its function then.

    `ray.init` does nothing. While there is an `address` it joins that Ray, which the first remote call asks of it.
    """
    if "ray" not in source.libraries:
        return nullcontext()
    import ray
    from ray import tune

    real_init, real_get = ray.init, ray.get

    def init(*_: Any, **__: Any) -> None:
        if address() and not ray.is_initialized():
            real_init(address=address(), log_to_driver=False)

    def get(wanted: Any, **options: Any) -> Any:
        first = wanted[0] if isinstance(wanted, list) and wanted else wanted
        return real_get(wanted, **options) if isinstance(first, ray.ObjectRef) else wanted

    def resources(real: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: real() if address() else defaultdict(float, CPU=1.0)

    changes: list[tuple[object, str, object]] = [(ray, "init", init), (ray, "shutdown", _nothing)]
    changes += [(tune, "run", _end), (tune, "run_experiments", _end)]
    changes += [(tune.Tuner, "__init__", _end), (tune.Tuner, "restore", _end)]
    if not ray.is_initialized():  # a notebook may have the real ones
        changes.append((ray, "put", _itself))
        changes.append((ray, "get", get))
        changes += [(ray, name, resources(getattr(ray, name))) for name in _RESOURCES]
    return replaced(changes)


def _itself(value: object, **_: Any) -> object:
    return value


def _nothing(*_: Any, **__: Any) -> None:
    pass


def _end(*_: Any, **__: Any) -> NoReturn:
    raise EndOfScript
