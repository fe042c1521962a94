"""A data file, a folder or an earlier sweep's weights, as a stored config names it."""

from dataclasses import dataclass
from typing import TypeGuard

from .storage import Storage


@dataclass(frozen=True)
class StoredFile:
    """`file` is the name as it was typed. Only a folder has a `path`, since it is read where it lies."""

    file: str
    sha256: str
    path: str | None = None

    @staticmethod
    def of(value: object) -> "StoredFile | None":
        """Returns the file that a config's value stands for, or None for any other value."""
        if isinstance(value, dict) and value.keys() - {"path"} == {"file", "sha256"}:
            return StoredFile(**value)
        return None

    def place(self, storage: Storage) -> str:
        """Returns where it can be read on this machine."""
        return self.path or str(storage.data_file(self.file, self.sha256))


def is_stage_weights(value: object) -> TypeGuard[dict[str, str]]:
    """Whether a config's value stands for the weights of an earlier sweep's config."""
    return isinstance(value, dict) and value.keys() == {"weights_of", "config_id"}
