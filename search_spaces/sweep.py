"""A sweep, checked and expanded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from .effects import refuse_idle
from .expansion import Point, check_values, expand, read_space, varied_axes
from .layers import Layers, Override
from .schema import Binder, Schema
from .tables import VARIANT, TableSpec, read_directions, read_tables

T = TypeVar("T")
#: Takes what `trainable:` says and its file's folder. Gives the caller's own handle on the trainable, and its schema,
#: or raises ValueError.
FindTrainable = Callable[[str, Path], tuple[T, Schema]]


@dataclass(frozen=True)
class Sweep(Generic[T]):
    """Its runs are `points` × `seeds`. `version` is the one in their ids: the schema's, unless the sweep pins one."""

    name: str
    profile: str
    trainable: T
    schema: Schema
    version: str
    seeds: tuple[int, ...]
    points: tuple[Point, ...]
    tables: tuple[TableSpec, ...]
    better: dict[str, str]
    #: What tells the points apart: "variant", if there are several, and the grid's axes that vary.
    axes: tuple[str, ...]
    #: The `--set` options, as KEY=VALUE.
    overrides: tuple[str, ...]


def build_sweep(layers: Layers, profile: str, overrides: Sequence[Override], find: FindTrainable[T]) -> Sweep[T]:
    settings = layers.settings(profile, overrides)
    if "trainable" not in settings:
        raise layers.name.place.root().error(
            "the key `trainable` is missing. Name one, or a sweep that this `extends`."
        )
    reference = settings["trainable"]
    text = reference.text()
    try:
        trainable, schema = find(text, reference.place.folder)
    except ValueError as error:
        raise reference.place.error(str(error)) from None
    version = schema.version
    if "version" in settings:
        if ":" not in schema.name:
            raise settings["version"].place.error(f"{schema.name} is built in, and declares its own version")
        version = settings["version"].text()

    space = read_space(settings)
    refuse_idle(layers, profile, overrides, space)
    binder = Binder(schema, reference.place)
    for other in (settings, *(layers.settings(name, ()) for name in layers.profiles() if name != profile)):
        if other.get("trainable") == reference:
            check_values(other, binder)
    points = expand(space, binder, version)
    axes = varied_axes(space, points)
    if len(space.variants) > 1:
        axes = (VARIANT, *axes)
    tables = read_tables(settings.get("tables"), points, axes, binder)
    better = read_directions(settings.get("better"), schema.metrics)
    name, given = layers.name.text(), tuple(override.text for override in overrides)
    return Sweep(name, profile, trainable, schema, version, space.seeds, points, tuple(tables), better, axes, given)
