"""Reads what `launch` is given, a cluster file or one sweep, into a storage and its sweeps."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

from .errors import InputError, Place, suggest
from .keys import CLUSTER_FILE
from .layers import DEFAULT_PROFILE, Layers, SweepFile, find_sweep, parse_override, read_layers
from .stages import sweep_at
from .sweep import FindTrainable, Sweep, T, build_sweep
from .yaml.forms import Section
from .yaml.nodes import Node, option

DEFAULT_STORAGE = "results"


@dataclass(frozen=True)
class Cluster:
    """Where a launch runs. `address` is None for a Ray of its own, and `wait` is in seconds."""

    address: str | None = None
    max_cpus: int | None = None
    max_gpus: int | None = None
    wait: float = 0.0


@dataclass(frozen=True)
class Request(Generic[T]):
    """What a launch is asked to do. `storage` is an absolute path or a URI.

    Each sweep comes after those whose weights it takes.
    """

    storage: str
    sweeps: tuple[Sweep[T], ...]
    cluster: Cluster
    #: The folder for TensorBoard's events, if the file names one.
    tensorboard: Path | None = None
    #: The sweeps that nobody has asked for, but that others take weights from. No option applies to them.
    implied: frozenset[str] = frozenset()


def read_request(
    file: str | SweepFile,
    find: FindTrainable[T],
    *,
    storage: str | None = None,
    profile: str | None = None,
    only: Sequence[str] = (),
    overrides: Sequence[str] = (),
) -> Request[T]:
    """Reads and checks the file. The options override the file, and their paths are relative to the working folder."""
    named = find_sweep(option("", file)) if isinstance(file, str) else file
    root = named.root
    is_cluster = bool({"cluster", "sweeps"} & root.mapping().keys())
    keys = CLUSTER_FILE.read(root if is_cluster else Node({}, root.place))
    cluster = _read_cluster(keys["cluster"]) if "cluster" in keys else Cluster()
    sweeps = _cluster_sweeps(keys["sweeps"]) if is_cluster else [read_layers(named)]

    names = [layers.name.text() for layers in sweeps]
    wanted = [option("--only", name).choice(names, "sweep") for name in only]
    sweeps = [layers for layers in sweeps if not wanted or layers.name.text() in wanted]

    choice = keys["profile"] if profile is None else option("--profile", profile)
    parsed = [parse_override(text) for text in overrides]
    asked = {layers.name.text(): layers for layers in sweeps}

    def build(layers: Layers, taker: Sweep[T] | None) -> Sweep[T]:
        """A sweep that is only there for its `taker` runs at that one's profile, if it has one of that name."""
        is_asked, own_profile = layers.name.text() in asked, _profile(layers, choice)
        if taker and not is_asked and taker.profile in layers.profiles() and choice is None:
            own_profile = taker.profile
        try:
            return build_sweep(layers, own_profile, parsed if is_asked else [], find)
        except InputError as error:
            if len(sweeps) > 1 and str(error).startswith("--set"):
                hint = f"--set applies to every sweep, here to {layers.name.text()}. Use --only to pick one."
                raise InputError(f"{error}\n{hint}") from None
            raise

    built = _with_earlier_stages(sweeps, build)
    if profile is not None and all(sweep.profile != profile for sweep in built.values()):
        option("--profile", profile).choice([DEFAULT_PROFILE], "profile")

    default = Node(DEFAULT_STORAGE, Place("", Path.cwd()) if named.shipped else root.place, DEFAULT_STORAGE)
    where = (keys["storage"] or default) if storage is None else option("--storage", storage)
    if re.match(r"s3:(?!//)", where.text()):
        raise where.place.error("write a storage on S3 with two slashes, as s3://BUCKET/FOLDER")
    if re.search(r"(^|/)\$[{A-Za-z_]", where.text()) and storage is None:
        raise where.place.error("variables aren't expanded in a file. Give this storage with --storage, in the shell.")
    location = where.text() if "://" in where.text() else str(where.path())
    tensorboard = keys["tensorboard"] and keys["tensorboard"].path()
    return Request(location, tuple(built.values()), cluster, tensorboard, frozenset(built.keys() - asked.keys()))


def _with_earlier_stages(
    asked: Sequence[Layers], build: Callable[[Layers, Sweep[T] | None], Sweep[T]]
) -> dict[str, Sweep[T]]:
    """Builds the sweeps by name, each after those that it takes weights from."""
    known = {layers.name.text().casefold(): layers for layers in asked}
    built: dict[str, Sweep[T]] = {}

    def add(layers: Layers, waiting: tuple[str, ...], taker: Sweep[T] | None) -> None:
        if (name := layers.name.text()) in built:
            return
        sweep = build(layers, taker)
        for wanted in sweep.weights_of:
            if _written(known.setdefault(wanted.sweep.casefold(), wanted.layers)) != _written(wanted.layers):
                raise wanted.place.error(f"two sweeps are named {wanted.sweep!r}. Give one of them another `name`.")
            if wanted.sweep in (*waiting, name):
                raise wanted.place.error(
                    f"these sweeps' `weights_of` form a cycle: {', '.join([*waiting, name, wanted.sweep])}"
                )
            add(wanted.layers, (*waiting, name), sweep)
        built[name] = sweep

    for layers in asked:
        add(layers, (), None)
    return built


def _written(layers: Layers) -> tuple[Path, object]:
    node = layers.files[-1].node
    return node.place.folder.resolve(), node.plain()


def _read_cluster(keys: Section) -> Cluster:
    address = keys["address"].strip()
    port = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", address)
    if address not in ("local", "auto") and not (port and 0 < int(port[1]) < 2**16):
        advice = "catsweep can't use Ray Client or the dashboard, so launch on a node. " if "://" in address else ""
        wanted = "Write local, auto, or the head's HOST:PORT, such as 10.0.0.1:6379."
        raise keys.error(f"{address!r} is not a valid cluster address. {advice}{wanted}", "address")
    if "wait" in keys and address == "local":
        raise keys.error(
            "a local Ray has no nodes to wait for. Set `address` to auto or HOST:PORT, or remove this.", "wait"
        )
    return Cluster(None if address == "local" else address, keys["max_cpus"], keys["max_gpus"], keys["wait"])


def _cluster_sweeps(references: Sequence[Node]) -> list[Layers]:
    sweeps: dict[str, Layers] = {}
    for reference in references:
        layers = read_layers(sweep_at(reference))
        name = layers.name.text()
        if name.casefold() in sweeps:  # on some disks, names that differ only in case are one folder
            raise reference.place.error(f"two sweeps are named {name!r}. Give one of them another `name`.")
        sweeps[name.casefold()] = layers
    return list(sweeps.values())


def _profile(layers: Layers, choice: Node | None) -> str:
    """Returns the profile to run at. A sweep with no profiles has one size, and runs at it under any."""
    profiles = layers.profiles()
    if choice is None or not profiles:
        return [*profiles, DEFAULT_PROFILE][0]
    if choice.text() not in profiles:
        raise choice.place.error(f"{layers.name.text()} has no profile {choice.raw!r}. {suggest(choice.raw, profiles)}")
    return choice.text()
