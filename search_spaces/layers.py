"""Finds a sweep's file, and merges its layers in order: `extends`, the file, its profile, and `--set`."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .errors import Place, suggest
from .yaml.nodes import Node, merge_keys, nested
from .yaml.reading import read_file, read_text
from .yaml.syntax import MAX_DEPTH, TOO_DEEP

SHIPPED = Path(__file__).parent / "shipped"
DEFAULT_PROFILE = "default"

#: What a profile or `--set` may override.
SETTINGS = (
    "trainable",
    "version",
    "seeds",
    "params",
    "variants",
    "grid",
    "search",
    "stop",
    "select",
    "tables",
    "better",
    "published",
    "keep",
    "resources",
    "timeout",
    "checkpoint_every",
    "speed_ups",
)
KEYS = ("name", "extends", "profiles", *SETTINGS)
DIRECTIONS = ("maximize", "minimize")
SEARCH_KEYS = ("space", *DIRECTIONS, "require", "trials", "sampler", "pruner", "confirm", "seed", "batch", "repeatable")


@dataclass(frozen=True)
class SweepFile:
    """`name` is the sweep's, unless the file has the key `name`."""

    path: Path
    name: str
    shipped: bool

    def read(self) -> Node:
        return read_file(self.path, self.name if self.shipped else None)


@dataclass(frozen=True)
class Override:
    """One `--set KEY=VALUE`."""

    text: str
    path: tuple[str, ...]
    node: Node

    def layer(self) -> dict[str, Node]:
        return nested(self.path, self.node)


@dataclass(frozen=True)
class Layers:
    """A sweep's files, from the one that extends no other to the one that was named."""

    name: Node
    files: tuple[dict[str, Node], ...]

    def profiles(self) -> list[str]:
        """The first, an inherited one if there is any, is the default."""
        names = [name for keys in self.files if "profiles" in keys for name in keys["profiles"].mapping()]
        return list(dict.fromkeys(names))

    def variants(self) -> list[str]:
        """Those of any file and profile, also the ones that a later layer drops."""
        profiles = (
            p.mapping() for keys in self.files if "profiles" in keys for p in keys["profiles"].mapping().values()
        )
        return [name for keys in (*self.files, *profiles) if "variants" in keys for name in keys["variants"].mapping()]

    def settings(self, profile: str, overrides: Sequence[Override]) -> dict[str, Node]:
        """An extended sweep comes first with its profile applied, so that a file always overrides what it extends."""
        sources = []
        for keys in self.files:
            sources.append([{key: node for key, node in keys.items() if key in SETTINGS}])
            if "profiles" in keys and profile in keys["profiles"].mapping():
                sources[-1].append(keys["profiles"].mapping()[profile].mapping())
        merged: dict[str, Node] = {}
        for layers in (*sources, [override.layer() for override in overrides]):
            if any(key in layer and layer[key].value for layer in layers for key in ("grid", "search")):
                merged.pop("published", None)  # whoever published them ran other configs
            for layer in layers:
                merged = _apply(merged, {key: node for key, node in layer.items() if not node.is_blank})
        return merged


def _apply(merged: dict[str, Node], layer: dict[str, Node]) -> dict[str, Node]:
    """As any merge, with four exceptions.

    `null` for an inherited variant drops it. A search takes the place of an inherited grid. The one metric of
    `stop`, `select` or `keep` replaces the inherited one, whichever their directions. And published figures from
    another source replace the inherited ones, which would else be credited to it.
    """
    merged = dict(merged)
    if "search" in layer and layer["search"].value and not ("search" in merged and merged["search"].value):
        merged.pop("grid", None)
    for key in ("stop", "select", "keep"):
        both = all(key in keys and isinstance(keys[key].value, dict) for keys in (merged, layer))
        if both and layer[key].given().keys() & DIRECTIONS:
            kept = {name: node for name, node in merged[key].mapping().items() if name not in DIRECTIONS}
            merged[key] = replace(merged[key], value=kept)
    if "published" in layer and "source" in layer["published"].mapping():
        merged.pop("published", None)
    result = merge_keys(merged, layer)
    if "variants" in merged and "variants" in layer:
        nulls = {name for name, node in layer["variants"].mapping().items() if node.is_null}
        dropped = nulls & merged["variants"].mapping().keys()
        kept = {name: node for name, node in result["variants"].mapping().items() if name not in dropped}
        result["variants"] = replace(result["variants"], value=kept)
    return result


def shipped_names() -> list[str]:
    return sorted(path.relative_to(SHIPPED).with_suffix("").as_posix() for path in SHIPPED.glob("*/*.yaml"))


def find_sweep(reference: Node) -> SweepFile:
    """A shipped sweep by its name, or else a path relative to the file that names it."""
    text = reference.text()
    if text in shipped_names():
        return SweepFile(SHIPPED / f"{text}.yaml", text, shipped=True)
    path = reference.path()
    if not path.is_file():
        nearby = [
            str(Path(text).with_name(file.name)) for file in sorted(path.parent.glob("*.y*ml")) if Path(text).name
        ]
        raise reference.place.error(
            f"{text!r} is neither a file nor a shipped sweep. {suggest(text, [*shipped_names(), *nearby])}"
        )
    return SweepFile(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path, path.stem, False)


def read_layers(file: SweepFile, root: Node) -> Layers:
    """`root` is the file's content."""
    files, paths = [_checked(root, KEYS)], [file.path.resolve()]
    name = files[0].get("name", Node(file.name, replace(root.place, key="name"), file.name))
    while "extends" in files[0]:
        base = find_sweep(files[0]["extends"])
        if base.path.resolve() in paths:
            raise files[0]["extends"].place.error("the sweeps extend each other in a circle")
        paths.append(base.path.resolve())
        files.insert(0, _checked(base.read(), KEYS))
    for keys in files:
        for profile, settings in keys["profiles"].mapping().items() if "profiles" in keys else ():
            check_folder_name(profile, settings.place, nested=False)
            _checked(settings, SETTINGS)
    check_folder_name(name.text(), name.place, nested=True)
    return Layers(name, tuple(files))


def parse_override(text: str) -> Override:
    key, equals, value = text.partition("=")
    path = tuple(part.strip() for part in next(csv.reader([key], delimiter="."), [""]))  # as in variants."1.10".lr
    place = Place(f"--set {text}", Path.cwd())
    if not equals or not all(path) or not value.strip():
        raise place.error("write KEY=VALUE, such as params.epochs=5")
    if path[0] in ("profile", "storage"):
        raise place.error(f"use the option --{path[0]}")
    if path[0] == "cluster":
        raise place.error("--set changes sweeps. The cluster's keys are set in a cluster file.")
    if path[0] in SEARCH_KEYS and path[0] != "seed":
        raise place.error(f"write search.{text}")
    if len(path) == 1 and path[0] not in KEYS:
        raise place.error(f"unknown key. For a parameter, write params.{text}. {suggest(path[0], SETTINGS)}")
    if len(path) > MAX_DEPTH:
        raise place.error(TOO_DEEP)
    override = Override(text, path, read_text(value, replace(place, key=".".join(path))))
    if override.node.is_blank:
        raise place.error(f"""YAML reads no value in this. For text, write '{key}="{value}"'.""")
    _checked(Node(override.layer(), place), SETTINGS)
    return override


def check_folder_name(name: str, place: Place, nested: bool) -> None:
    """Sweeps and profiles name folders in the storage, whose own folders start with an underscore."""
    for part in name.split("/") if nested else [name]:
        safe = part.isprintable() and not set(part) & set('/\\:*?"<>|') and not part.endswith((".parquet", ".json"))
        if not (safe and part[:1].isalnum() and len(part.encode()) <= 200):
            raise place.error(
                f"{name!r} can't name a folder in the storage. Start with a letter or a digit, use at most 200 bytes, "
                f'and leave out \\ : * ? " < > |{"" if nested else " /"}'
            )


def _checked(node: Node, keys: Sequence[str]) -> dict[str, Node]:
    for key, value in node.mapping().items():
        if key in SEARCH_KEYS and key != "seed":
            raise value.place.error("this key belongs under `search`. Indent it.")
    return node.mapping(keys)
