"""Names configs and runs by their content. Stored results depend on every byte hashed here.

A config has its defaults filled in before it is hashed, so writing one out changes no id. The trainable counts by its
name and never its path, and a field marked `Seed` is left out.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class DataFile:
    """A `{file: ...}` value, or a trainable's folder. `name` is as typed. Only the content identifies it."""

    name: str
    path: Path
    sha256: str
    #: A folder is read where it lies, and is never copied into the storage.
    is_folder: bool = False

    def stored(self) -> dict[str, str]:
        """Returns it as a stored config has it."""
        return {"file": self.name, "sha256": self.sha256} | ({"path": str(self.path)} if self.is_folder else {})

    def content(self) -> dict[str, str]:
        """Returns it as ids have it."""
        return {"file": self.sha256}


@dataclass(frozen=True)
class Origin:
    """The run of an earlier sweep that one seed starts from. `stored` names its weights in the storage."""

    run_id: str
    generation: int
    stored: str | None
    #: Why there are none, unless that run has yet to end.
    lack: str = ""


@dataclass(frozen=True)
class StageWeights(DataFile):
    """A `{weights_of: ...}` value, which is another file for each seed.

    `sha256` is the id of the earlier sweep's config, and `path` stands in for the files until a run starts.
    """

    origins: Mapping[int, Origin] = field(default_factory=dict)

    @staticmethod
    def of(label: str, config: str, origins: Mapping[int, Origin]) -> "StageWeights":
        return StageWeights(label, Path("weights_of", config, "weights.pt"), config, origins=origins)

    def stored(self) -> dict[str, str]:
        return {"weights_of": self.name, "config_id": self.sha256}

    def content(self) -> dict[str, str]:
        return {"weights_of": self.sha256}


def folder_digest(path: Path, fingerprint: Callable[[Path], str]) -> str:
    """Hashes a folder's fingerprint. That function is called first, as its errors can say what belongs there."""
    if not isinstance(text := fingerprint(path), str):
        raise ValueError(f"a Folder's function must return text, not {type(text).__name__}")
    if not path.is_dir():
        raise ValueError(f"there is no folder {path}")
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


_BY_CONTENT = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=lambda f: f.content()
)
_SCALARS = frozenset({bool, int, float, str, type(None)})


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: map_leaves(item, change) for key, item in value.items()}
    return [map_leaves(item, change) for item in value] if isinstance(value, list) else change(value)


def replace_files(value: Any, change: Callable[[DataFile], Any]) -> Any:
    if type(value) is dict and _SCALARS.issuperset(map(type, value.values())):  # as most configs are
        return dict(value)
    return map_leaves(value, lambda leaf: change(leaf) if isinstance(leaf, DataFile) else leaf)


def content(value: Any) -> str:
    """Returns JSON that is equal for two values exactly when they mean the same run. 1 and 1.0 differ."""
    return _BY_CONTENT.encode(value)


def differ(values: Iterable[Any]) -> bool:
    """Whether any two of them mean different runs."""
    remaining = iter(values)
    first = next(remaining, None)
    return any(value is not first and content(value) != content(first) for value in remaining)


def same_value(a: object, b: object) -> bool:
    """Compares as a user means it: 1 is 1.0, but not true, and a file answers to its name."""
    if isinstance(a, DataFile) and isinstance(b, str):
        return a.name == b
    return a == b if {type(a), type(b)} <= {int, float} else content(a) == content(b)


def config_id(
    trainable: str,
    version: str,
    params: Mapping[str, Any],
    neutral: Mapping[str, object],
    rules: Mapping[str, Any] | None = None,
) -> str:
    """Hashes a config. A parameter at its neutral value is left out, so runs from before it keep their ids.

    `rules` holds `stop` and `select`, where they are set.
    """
    kept = {name: value for name, value in params.items() if name not in neutral or value != neutral[name]}
    return digest(content({"trainable": trainable, "version": version, "params": kept, **(rules or {})}))


def run_id(config: str, seed: int, origins: Iterable[Origin] = ()) -> str:
    """Hashes a run. A rerun of one that it starts from has other weights, and so makes it another."""
    return digest("/".join([config, str(seed), *(f"{origin.run_id}.{origin.generation}" for origin in origins)]))


def stage_weights_in(value: Any) -> list[StageWeights]:
    """Returns the distinct `{weights_of: ...}` values at any depth, in the order of their ids."""
    found: dict[str, StageWeights] = {}
    replace_files(value, lambda file: found.setdefault(file.sha256, file) if isinstance(file, StageWeights) else None)
    return [found[config] for config in sorted(found)]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]
