"""Reads what `launch` is given, a cluster file or one sweep, into a storage and its sweeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

from .errors import InputError, Place, suggest
from .layers import DEFAULT_PROFILE, Layers, find_sweep, parse_override, read_layers
from .nodes import Node
from .sweep import FindTrainable, Sweep, T, build_sweep

KEYS = ("cluster", "storage", "profile", "sweeps")
DEFAULT_STORAGE = "results"


@dataclass(frozen=True)
class Request(Generic[T]):
    """`storage` is an absolute path or a URI."""

    storage: str
    sweeps: tuple[Sweep[T], ...]


def read_request(
    file: str,
    find: FindTrainable[T],
    *,
    storage: str | None = None,
    profile: str | None = None,
    only: Sequence[str] = (),
    overrides: Sequence[str] = (),
) -> Request[T]:
    """Checks everything. The options override the file, and their paths are relative to the working folder."""
    named = find_sweep(_option("", file))
    root = named.read()
    is_cluster = bool({"cluster", "sweeps"} & root.mapping().keys())
    keys = root.mapping(KEYS) if is_cluster else {}
    sweeps = _cluster_sweeps(root, keys) if is_cluster else [read_layers(named, root)]

    names = [layers.name.text() for layers in sweeps]
    wanted = [_option("--only", name).choice(names, "sweep") for name in only]
    sweeps = [layers for layers in sweeps if not wanted or layers.name.text() in wanted]

    choice = keys.get("profile") if profile is None else _option("--profile", profile)
    if profile is not None and not any(layers.profiles() for layers in sweeps):
        _option("--profile", profile).choice([DEFAULT_PROFILE], "profile")
    parsed = [parse_override(text) for text in overrides]
    built = []
    for layers in sweeps:
        try:
            built.append(build_sweep(layers, _profile(layers, choice), parsed, find))
        except InputError as error:
            if len(sweeps) > 1 and str(error).startswith("--set"):
                hint = f"--set applies to every sweep, here to {layers.name.text()}. Use --only to pick one."
                raise InputError(f"{error}\n{hint}") from None
            raise

    default = Node(DEFAULT_STORAGE, Place("", Path.cwd()) if named.shipped else root.place, DEFAULT_STORAGE)
    where = keys.get("storage", default) if storage is None else _option("--storage", storage)
    location = where.text() if "://" in where.text() else str(where.path())
    return Request(location, tuple(built))


def _cluster_sweeps(root: Node, keys: dict[str, Node]) -> list[Layers]:
    address = keys["cluster"].mapping(["address"]).get("address") if "cluster" in keys else None
    if address is not None and address.text() != "local":
        raise address.place.error(f"this version of catsweep can't join a running cluster ({address.raw}). Use local.")
    if "sweeps" not in keys:
        raise root.place.error("the key `sweeps` is missing. List shipped sweeps or sweep files under it.")
    sweeps: dict[str, Layers] = {}
    for reference in keys["sweeps"].items():
        file = find_sweep(reference)
        layers = read_layers(file, file.read())
        name = layers.name.text()
        if name.casefold() in sweeps:  # on some disks, names that differ only in case are one folder
            raise reference.place.error(f"two sweeps are named {name!r}. Give one of them another `name`.")
        sweeps[name.casefold()] = layers
    return list(sweeps.values())


def _profile(layers: Layers, choice: Node | None) -> str:
    """A sweep with no profiles has one size, and runs at it under any."""
    profiles = layers.profiles()
    if choice is None or not profiles:
        return [*profiles, DEFAULT_PROFILE][0]
    if choice.text() not in profiles:
        raise choice.place.error(f"{layers.name.text()} has no profile {choice.raw!r}. {suggest(choice.raw, profiles)}")
    return choice.text()


def _option(name: str, text: str) -> Node:
    return Node(text, Place(name, Path.cwd()), text)
