"""Finds a sweep's file, and merges its layers in order: `extends`, the file, its profile, and `--set`."""

import csv
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .errors import Place, suggest
from .keys import DIRECTIONS, FILE_KEYS, SETTING_KEYS, SETTINGS, SWEEP_FILE, UNINDENTED
from .other_tools.files import refuse_other_tools
from .other_tools.findings import explaining, find_in_text, read_explained
from .yaml.forms import Section
from .yaml.nodes import Node, merge_keys, nested
from .yaml.reading import read_file
from .yaml.syntax import MAX_DEPTH, TOO_DEEP

SHIPPED = Path(__file__).parent / "shipped"
DEFAULT_PROFILE = "default"


@dataclass(frozen=True)
class SweepFile:
    """A file that has been read into `root`. `name` is the sweep's, unless the file has the key `name`."""

    path: Path
    name: str
    shipped: bool
    root: Node


@dataclass(frozen=True)
class Override:
    """One `--set KEY=VALUE`."""

    text: str
    path: tuple[str, ...]
    node: Node


@dataclass(frozen=True)
class Layers:
    """A sweep's files, from the one that extends no other to the one that was named."""

    name: Node
    files: tuple[Section, ...]

    def profiles(self) -> list[str]:
        """Returns the profiles' names. The first, an inherited one if there is any, is the default."""
        return list(dict.fromkeys(name for file in self.files for name in file["profiles"]))

    def variants(self) -> list[str]:
        """Returns the variants of every file and profile, also those that a later layer drops."""
        layers = [*self.files, *(profile for file in self.files for profile in file["profiles"].values())]
        return [name for layer in layers if "variants" in layer for name in layer.given["variants"].mapping()]

    def settings(self, profile: str, overrides: Sequence[Override] = ()) -> Section:
        """Merges the layers. An extended sweep comes first with its profile applied, so a file overrides both.

        A profile that an extended sweep lacks starts from that sweep's keys outside any profile.
        """
        sources = []
        for file in self.files:
            sources.append([{key: node for key, node in file.node.mapping().items() if key in SETTING_KEYS}])
            if profile in file["profiles"]:
                sources[-1].append(file["profiles"][profile].node.mapping())
        merged: dict[str, Node] = {}
        for layers in (*sources, [nested(override.path, override.node) for override in overrides]):
            if any(key in layer and layer[key].value for layer in layers for key in ("grid", "search")):
                merged.pop("published", None)  # whoever published them ran other configs
            for layer in layers:
                merged = _apply(merged, {key: node for key, node in layer.items() if not node.is_blank})
        return SETTINGS.read(Node(merged, self.name.place.root()))


def _apply(merged: dict[str, Node], layer: dict[str, Node]) -> dict[str, Node]:
    """Merges one more layer in, with five exceptions to the usual merge.

    `null` for an inherited variant drops it. A search takes the place of an inherited grid, though not of one beside
    it. A `command` takes the place of an inherited `trainable`, and the reverse. The one metric of `stop`, `select` or
    `keep` replaces the inherited one, whichever their directions. And published figures from another source replace
    the inherited ones, which would else be credited to it.
    """
    merged = dict(merged)
    for key, other in (("command", "trainable"), ("trainable", "command")):
        if key in layer and layer[key].value is not None:
            merged.pop(other, None)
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
        nulls = {name for name, node in layer["variants"].mapping().items() if node.value is None and not node.is_blank}
        dropped = nulls & merged["variants"].mapping().keys()
        kept = {name: node for name, node in result["variants"].mapping().items() if name not in dropped}
        result["variants"] = replace(result["variants"], value=kept)
    return result


def shipped_names() -> list[str]:
    return sorted(path.relative_to(SHIPPED).with_suffix("").as_posix() for path in SHIPPED.glob("*/*.yaml"))


def find_sweep(reference: Node) -> SweepFile:
    """Reads a shipped sweep by its name, or else a path relative to the file that names it."""
    text = reference.text()
    if text in shipped_names():
        path = SHIPPED / f"{text}.yaml"
        return SweepFile(path, text, True, read_file(path, text))
    path = reference.path()
    if not path.is_file():
        nearby = [
            str(Path(text).with_name(file.name)) for file in sorted(path.parent.glob("*.y*ml")) if Path(text).name
        ]
        raise reference.place.error(
            f"{text!r} is neither a file nor a shipped sweep. {suggest(text, [*shipped_names(), *nearby])}"
        )
    path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    refuse_other_tools(root := read_file(path, read=read_explained))
    return SweepFile(path, path.stem, False, root)


def read_layers(file: SweepFile) -> Layers:
    """Reads the sweeps that a file extends."""
    files, paths = [SWEEP_FILE.read(file.root)], [file.path.resolve()]
    name = files[0]["name"] or Node(file.name, replace(file.root.place, key="name"), file.name)
    while "extends" in files[0]:
        base = find_sweep(files[0]["extends"])
        if base.path.resolve() in paths:
            raise files[0].error("the sweeps extend each other in a cycle", "extends")
        paths.append(base.path.resolve())
        files.insert(0, SWEEP_FILE.read(base.root))
    for keys in files:
        for profile, settings in keys["profiles"].items():
            _check_folder_name(profile, settings.node.place, nested=False)
    _check_folder_name(name.text(), name.place, nested=True)
    return Layers(name, tuple(files))


def parse_override(text: str) -> Override:
    key, equals, value = text.partition("=")
    path = tuple(part.strip() for part in next(csv.reader([key], delimiter="."), [""]))  # as in variants."1.10".lr
    place = Place(f"--set {text}", Path.cwd())
    if text.startswith(("+", "~")):
        name = key.lstrip("+~") if key.lstrip("+~").partition(".")[0] in SETTING_KEYS else f"params.{key.lstrip('+~')}"
        ours = f"{name}={'null' if text[0] == '~' else value}"
        raise place.error(f"a leading {text[0]} is Hydra's syntax. Write --set {shlex.quote(ours)}.")
    if not equals or not all(path) or not value.strip():
        raise place.error("write KEY=VALUE, such as params.epochs=5")
    if path[0] in ("profile", "storage"):
        raise place.error(f"use the option --{path[0]}")
    if path[0] == "cluster":
        raise place.error("--set changes sweeps. The cluster's keys are set in a cluster file.")
    if path[0] in UNINDENTED:
        raise place.error(f"write search.{text}")
    if len(path) == 1 and path[0] not in (*FILE_KEYS, *SETTING_KEYS):
        with explaining(lambda _: find_in_text(value, replace(place, key=f"params.{path[0]}"))):
            raise place.error(f"unknown key. For a parameter, write params.{text}. {suggest(path[0], SETTING_KEYS)}")
    if len(path) > MAX_DEPTH:
        raise place.error(TOO_DEEP)
    override = Override(text, path, read_explained(value, replace(place, key=".".join(path))))
    if override.node.is_blank:
        raise place.error(f"""YAML reads this value as empty. For text, write '{key}="{value}"'.""")
    SETTINGS.read(Node(nested(path, override.node), place))
    return override


def _check_folder_name(name: str, place: Place, nested: bool) -> None:
    """Refuses a name that can't be a folder in the storage, whose own folders start with an underscore."""
    for part in name.split("/") if nested else [name]:
        safe = part.isprintable() and not set(part) & set('/\\:*?"<>|') and not part.endswith((".parquet", ".json"))
        if not (safe and part[:1].isalnum() and len(part.encode()) <= 200):
            raise place.error(
                f"{name!r} can't name a folder in the storage. Start with a letter or a digit, use at most 200 bytes, "
                f'and leave out \\ : * ? " < > |{"" if nested else " /"}'
            )
