"""The things in a storage that `catsweep clean` may remove, known by their names. Any other file is not ours."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple

from . import checkpoints
from .files import REMOVING, Stat
from .run_folders import JOURNAL

UNIQUE = r"\d{8}T\d{12}-[0-9a-f]{8}"
#: The ending of a file beside a manifest, which says that its launch had ended when the sweep's removal began.
ENDED = ".ended"

_HASH = "[0-9a-f]{16}"
_ATTEMPT = rf"(?P<owner>{_HASH})\.(?P<generation>\d+)"
_FOLDER = re.compile(rf"_runs/{_ATTEMPT}(\.{_HASH})?(?P<aside>(\.{UNIQUE})*)({re.escape(REMOVING)})?")
#: A file on its way to its name, and the probes of a launch's rights and of the storage's clock.
_UNFINISHED = re.compile(rf".*/\.([0-9a-f]{{32}}|{UNIQUE})\.partial|_launches/\.{UNIQUE}")


class ItemKind(Enum):
    """Each value is the kind's name in a listing."""

    WEIGHTS = "weights"
    STATE = "states"
    ARTIFACTS = "artifacts"
    FOLDER = "run folders"
    CHECKPOINT = "checkpoints"
    DATA = "data files"
    CODE = "code"
    LOG = "logs"
    HEARTBEAT = "heartbeats"
    UNFINISHED = "half-written files"
    DECISIONS = "search logs"
    EXPORT = "exports"
    FAILURES = "failures"
    MANIFEST = "manifests"


class Item(NamedTuple):
    """A file, or a run's folder with its journal."""

    kind: ItemKind
    name: str
    size: int
    written: float
    #: The id of its run or its launch, or the hash of its content.
    owner: str = ""
    generation: int = 0
    #: Of a run's folder: whether no run will work in it again, and whether its removal has begun.
    is_set_aside: bool = False
    is_half_removed: bool = False


_PATTERNS = {
    "_weights": (ItemKind.WEIGHTS, re.compile(rf"_weights/{_ATTEMPT}\.{UNIQUE}(\.candidate)?\.(pt|zip)")),
    "_states": (ItemKind.STATE, re.compile(rf"_states/{_ATTEMPT}\.{UNIQUE}(\.candidate)?\.ckpt")),
    "_artifacts": (ItemKind.ARTIFACTS, re.compile(rf"_artifacts/{_ATTEMPT}\.{UNIQUE}\.npz")),
    "_files": (ItemKind.DATA, re.compile(r"_files/(?P<owner>[0-9a-f]{64})/[^/]+")),
    "_code": (ItemKind.CODE, re.compile(rf"_code/(?P<owner>{_HASH})\.json")),
    "_logs": (ItemKind.LOG, re.compile(rf"_logs/(?P<owner>{UNIQUE}).*[^/]")),
    "_launches": (ItemKind.HEARTBEAT, re.compile(rf"_launches/(?P<owner>{UNIQUE})\..*[^/]")),
    "_searches": (ItemKind.DECISIONS, re.compile(rf"_searches/(?P<owner>[^/]+)/decisions/{UNIQUE}\.json")),
}


def items_among(files: Iterable[Stat]) -> Iterator[Item]:
    """Yields the items among the files of any of catsweep's folders but `_runs`."""
    for file in files:
        folder = file.name.partition("/")[0]
        if "/." in file.name and _UNFINISHED.fullmatch(file.name):
            yield Item(ItemKind.UNFINISHED, *file)
        elif folder == checkpoints.FOLDER:
            if attempt := checkpoints.attempt_of(file.name):
                yield Item(ItemKind.CHECKPOINT, *file, attempt.run_id, attempt.generation)
        elif folder in _PATTERNS and (match := _PATTERNS[folder][1].fullmatch(file.name)):
            yield Item(_PATTERNS[folder][0], *file, match["owner"], int(match.groupdict().get("generation", 0)))


def folders_among(files: Iterable[Stat]) -> Iterator[Item]:
    """Yields the run folders among the files of `_runs`. A link in a folder's place is the user's."""
    members: dict[str, list[Stat]] = {}
    links = set()
    for file in files:
        name, slash, _ = file.name.removeprefix("_runs/").partition("/")
        if slash or name.endswith(JOURNAL):
            members.setdefault(f"_runs/{name if slash else name.removesuffix(JOURNAL)}", []).append(file)
        else:
            links.add(file.name)
    for name, own in members.items():
        if name not in links and (match := _FOLDER.fullmatch(name)):
            size, written = sum(file.size for file in own), max(file.written for file in own)
            is_half_removed = name.endswith(REMOVING) or any(file.name == f"{name}/{REMOVING}" for file in own)
            owner, generation = match["owner"], int(match["generation"])
            yield Item(ItemKind.FOLDER, name, size, written, owner, generation, bool(match["aside"]), is_half_removed)


def run_of(name: str) -> str:
    """Returns the id of the run that has these weights, or this folder."""
    return name.partition("/")[2].partition(".")[0]
