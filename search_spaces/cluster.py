"""Reads what `launch` is given, a cluster file or one sweep, into a storage and its sweeps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

from .errors import InputError, Place, suggest
from .layers import DEFAULT_PROFILE, Layers, find_sweep, parse_override, read_layers
from .sweep import FindTrainable, Sweep, T, build_sweep
from .yaml.nodes import Node
from .yaml.quantities import read_duration

KEYS = ("cluster", "storage", "profile", "sweeps")
CLUSTER_KEYS = ("address", "max_cpus", "max_gpus", "wait")
DEFAULT_STORAGE = "results"
MOST_DEVICES = 1_000_000

_RAY_UP_KEYS = {"provider", "cluster_name", "available_node_types", "head_node_type", "max_workers"}
_JOINING_FILE = """
  cluster: {address: auto}
  storage: s3://BUCKET/results
  sweeps: [catlpn/ablation]"""


@dataclass(frozen=True)
class Cluster:
    """`address` is None for a Ray of the launch's own. `wait` is how long to wait for nodes, in seconds."""

    address: str | None = None
    max_cpus: int | None = None
    max_gpus: int | None = None
    wait: float = 0.0


@dataclass(frozen=True)
class Request(Generic[T]):
    """`storage` is an absolute path or a URI."""

    storage: str
    sweeps: tuple[Sweep[T], ...]
    cluster: Cluster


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
    _refuse_other_tools(root)
    is_cluster = bool({"cluster", "sweeps"} & root.mapping().keys())
    keys = root.mapping(KEYS) if is_cluster else {}
    cluster = _read_cluster(keys["cluster"]) if "cluster" in keys else Cluster()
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
    if re.match(r"s3:(?!//)", where.text()):
        raise where.place.error("write a storage on S3 with two slashes, as s3://BUCKET/FOLDER")
    if re.search(r"(^|/)\$[{A-Za-z_]", where.text()) and storage is None:
        raise where.place.error("variables aren't expanded in a file. Give this storage with --storage, in the shell.")
    location = where.text() if "://" in where.text() else str(where.path())
    return Request(location, tuple(built), cluster)


def _refuse_other_tools(root: Node) -> None:
    keys, file = root.mapping().keys(), root.place.source
    if keys & _RAY_UP_KEYS:
        raise root.place.error(
            "this is a file for `ray up`, which starts the machines. catsweep takes a second file, say sweeps.yaml, "
            f"that joins them:{_JOINING_FILE}\nStart the cluster with the first, and launch the second on its head:\n"
            f"  ray up {file}\n  ray rsync-up {file} sweeps.yaml sweeps.yaml\n"
            f"  ray exec {file} 'catsweep launch sweeps.yaml'"
        )
    if keys >= {"apiVersion", "kind"}:
        raise root.place.error(
            "this is a file for `kubectl apply`, which starts the cluster. On its head, launch a second file that "
            f"joins it:{_JOINING_FILE}"
        )


def _read_cluster(node: Node) -> Cluster:
    keys = node.given(CLUSTER_KEYS)
    address = keys["address"].text().strip() if "address" in keys else "local"
    port = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", address)
    if address not in ("local", "auto") and not (port and 0 < int(port[1]) < 2**16):
        advice = "It can't go through Ray Client or the dashboard: launch on a node. " if "://" in address else ""
        raise keys["address"].place.error(f"{advice}Write local, auto, or the head's HOST:PORT, such as 10.0.0.1:6379.")
    if "wait" in keys and address == "local":
        raise keys["wait"].place.error("no nodes join a local Ray. Set `address` to auto or HOST:PORT, or remove this.")
    return Cluster(
        None if address == "local" else address,
        keys["max_cpus"].whole_number(1, MOST_DEVICES) if "max_cpus" in keys else None,
        keys["max_gpus"].whole_number(0, MOST_DEVICES) if "max_gpus" in keys else None,
        read_duration(keys["wait"]) if "wait" in keys else 0.0,
    )


def _cluster_sweeps(root: Node, keys: dict[str, Node]) -> list[Layers]:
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
