"""A function's checkpoint, with what its run had reported by then, as bytes."""

import io
import json
import zipfile
from dataclasses import dataclass

from ..events import Evaluation

FORMAT = 1
_PARTS = ("last", "selected", "arrays")


@dataclass(frozen=True)
class FunctionState:
    history: tuple[Evaluation, ...]
    seconds: float
    #: The function's latest checkpoint, and the latest up to the epoch that stands for the run, with that one's arrays.
    last: bytes
    selected: bytes | None
    arrays: bytes | None

    def dump(self) -> bytes:
        same = self.selected is self.last
        history = [(e.epoch, e.metrics) for e in self.history]
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            fields = {"format": FORMAT, "history": history, "seconds": self.seconds, "last_is_selected": same}
            archive.writestr("state.json", json.dumps(fields))
            for name, part in zip(_PARTS, (self.last, None if same else self.selected, self.arrays), strict=True):
                if part is not None:
                    archive.writestr(name, part)
        return buffer.getvalue()

    @staticmethod
    def load(state: bytes) -> "FunctionState":
        with zipfile.ZipFile(io.BytesIO(state)) as archive:
            fields, last = json.loads(archive.read("state.json")), archive.read("last")
            selected, arrays = (archive.read(name) if name in archive.namelist() else None for name in _PARTS[1:])
        history = tuple(Evaluation(*entry) for entry in fields["history"])
        return FunctionState(history, fields["seconds"], last, last if fields["last_is_selected"] else selected, arrays)
