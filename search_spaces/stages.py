"""Reads `{weights_of: SWEEP}`, a parameter that gives each seed the weights of the same seed in an earlier sweep."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import Place
from .identity import content, digest
from .keys import DIRECTIONS, VARIANT, WEIGHTS_OF
from .layers import Layers, SweepFile, find_sweep, read_layers
from .yaml.nodes import Node


@dataclass(frozen=True)
class WeightsOf:
    """What such a parameter asks for. Which config that is may show only once the earlier sweep has ended."""

    layers: Layers
    #: The sweep's file, or a shipped sweep's name. A sweep that is written in place has neither.
    reference: Path | str | None
    #: The values that the config must have, with its variant among them.
    where: dict[str, Any]
    config_id: str | None
    #: The metric to take the best config by, and whether to maximize it.
    best_by: tuple[str, bool] | None
    place: Place

    @property
    def sweep(self) -> str:
        return self.layers.name.text()

    @property
    def key(self) -> str:
        """Is equal for two that ask for the same."""
        return digest(content([self.sweep, self.where, self.config_id, self.best_by]))

    def label(self) -> str:
        """Returns what stands for it in a table."""
        words = [str(value) if name == VARIANT else f"{name}={content(value)}" for name, value in self.where.items()]
        words += [f"config {self.config_id}"] if self.config_id else []
        words += [f"{'highest' if self.best_by[1] else 'lowest'} {self.best_by[0]}"] if self.best_by else []
        return f"{self.sweep} ({', '.join(words)})" if words else self.sweep


def is_weights_of(node: Node) -> bool:
    return isinstance(node.value, dict) and "weights_of" in node.value


def sweep_at(node: Node) -> SweepFile:
    """Returns the sweep that a node names, or that it holds with a `name` of its own."""
    if isinstance(node.value, dict) and "name" in node.value:
        return SweepFile(node.place.folder, node.value["name"].text(), False, node)
    return find_sweep(node)


def read_weights_of(node: Node) -> WeightsOf:
    keys = WEIGHTS_OF.read(node)
    file = sweep_at(keys["weights_of"])
    if {"cluster", "sweeps"} & file.root.mapping().keys():
        raise keys.error("this is a cluster file. Name the sweep whose weights you want.", "weights_of")
    where = {name: value.plain() for name, value in keys["where"].items()}
    if variant := keys.given.get(VARIANT) or keys["where"].get(VARIANT):
        where[VARIANT] = variant.text()
    ways = [(keys[way], way == "maximize") for way in DIRECTIONS if way in keys]
    if len(ways) > 1:
        raise keys.error("name one metric to pick the best config by, with maximize or with minimize")
    reference = file.name if file.shipped else None if file.root is keys["weights_of"] else file.path.resolve()
    return WeightsOf(read_layers(file), reference, where, keys["config_id"], next(iter(ways), None), node.place)
