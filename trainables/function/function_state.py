"""A function's checkpoint, with what its run had reported by then, as bytes."""

import io
import json
import zipfile
from dataclasses import dataclass

from ..events import Evaluation
from .numbering import recounted

FORMAT = 1
_PARTS = ("last", "selected", "arrays", "open_arrays")


@dataclass(frozen=True)
class FunctionState:
    history: tuple[Evaluation, ...]
    seconds: float
    #: The function's latest checkpoint, and the latest up to the epoch that stands for the run, with that one's arrays.
    last: bytes
    selected: bytes | None
    arrays: bytes | None
    reports: int = 0
    #: Whether the last evaluation may go on. Then `selected` and `arrays` leave it out, and it has `open_arrays`.
    is_open: bool = False
    open_arrays: bytes | None = None

    def dump(self) -> bytes:
        same = self.selected is self.last
        history = [(e.epoch, e.metrics) for e in self.history]
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            fields = {"format": FORMAT, "history": history, "seconds": self.seconds, "last_is_selected": same}
            archive.writestr("state.json", json.dumps(fields | {"reports": self.reports, "is_open": self.is_open}))
            parts = self.last, None if same else self.selected, self.arrays, self.open_arrays
            for name, part in zip(_PARTS, parts, strict=True):
                if part is not None:
                    archive.writestr(name, part)
        return buffer.getvalue()

    @staticmethod
    def load(state: bytes) -> "FunctionState":
        with zipfile.ZipFile(io.BytesIO(state)) as archive:
            fields = json.loads(archive.read("state.json"))
            parts = {name: archive.read(name) for name in _PARTS if name in archive.namelist()}
        return FunctionState(
            recounted(Evaluation(*entry) for entry in fields["history"]),
            fields["seconds"],
            parts["last"],
            parts.get("last" if fields["last_is_selected"] else "selected"),
            parts.get("arrays"),
            fields.get("reports", len(fields["history"])),
            fields.get("is_open", False),
            parts.get("open_arrays"),
        )
