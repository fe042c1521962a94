"""What runs on a node whose catsweep may be another, or missing. It is sent by value, and so imports none of it."""

import hashlib
import importlib
import importlib.metadata
import os
import sys
import time
from pathlib import Path
from typing import Any

_PACKAGES = ("analysis", "orchestrator", "search_spaces", "trainables")
AWAY = "can't reach the storage now"


def installed() -> str:
    """The version, and a hash of the code, since two clones at one version can compute different numbers."""
    digest = hashlib.sha256()
    for package in _PACKAGES:
        folder = Path(importlib.import_module(f"catsweep.{package}").__path__[0])
        for path in sorted([*folder.rglob("*.py"), *folder.rglob("*.cpp"), *folder.rglob("*.h")]):
            digest.update(path.read_text(encoding="utf-8").encode())
    return f"{importlib.metadata.version('catsweep')} (code {digest.hexdigest()[:8]})"


def unfitness(wanted: str, storage: str, launch: str) -> str | None:
    """Why this node can't train for the launch. A process that has passed is not checked again.

    It starts with `AWAY` if the storage may answer again soon.
    """
    if os.environ.get("CATSWEEP_FIT_FOR") == launch:
        return None
    try:
        if (found := installed()) != wanted:
            return f"has catsweep {found}, and the launch has {wanted}"
        store = importlib.import_module("catsweep.analysis.store")
        importlib.metadata.version("torch")
    except ImportError as error:
        return f"is missing catsweep or one of its dependencies in {sys.executable}: {error}"
    try:
        store.Storage(storage).check_shared(launch)
    except store.Unavailable as error:
        return f"{AWAY}: {error}"
    except store.StorageError as error:
        return f"can't reach the storage: {error}"
    os.environ["CATSWEEP_FIT_FOR"] = launch
    return None


def is_away(storage: str, launch: str) -> bool:
    """Whether this node's check of the storage meets an error that may pass."""
    store = importlib.import_module("catsweep.analysis.store")
    try:
        store.Storage(storage).check_shared(launch)
    except store.StorageError as error:
        return isinstance(error, store.Unavailable)
    return False


def inspect(wanted: str, storage: str, launch: str) -> tuple[str | None, str]:
    """Its `unfitness`, and its version of torch."""
    problem = unfitness(wanted, storage, launch)
    return problem, "" if problem else importlib.metadata.version("torch")


def last_words(fault_file: str) -> str:
    return Path(fault_file).read_text(errors="replace") if os.path.isfile(fault_file) else ""


class Mailbox:
    """Holds the workers' messages, and the orders for them, by job."""

    def __init__(self) -> None:
        self.messages: list[tuple[int, bytes]] = []
        self.orders: dict[int, Any] = {}

    def put(self, number: int, message: bytes | None) -> Any:
        if message is not None:
            self.messages.append((number, message))
        return self.orders.get(number)

    def clock(self) -> float:
        return time.monotonic()

    def take(self, orders: dict[int, Any]) -> list[tuple[int, bytes]]:
        taken, self.messages, self.orders = self.messages, [], orders
        return taken
