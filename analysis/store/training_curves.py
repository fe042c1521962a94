"""The curves so far of the runs that a launch is training. They are for watching, and are never results."""

from collections.abc import Sequence

from .files import Files, Unreadable, Vanished
from .parquet import Damaged, damage_as_error
from .records import Record, Segment, write_segment

#: The status of such a record. Its `epoch` and `metrics` are the latest.
PENDING = "pending"


class TrainingCurves:
    """One segment beside the launch's heartbeat, which the launch rewrites, and removes as it ends."""

    def __init__(self, files: Files, launch: str) -> None:
        self.files, self.name = files, f"_launches/{launch}.curves"

    def write(self, records: Sequence[Record]) -> None:
        if not records:
            self.files.delete(self.name)
            return
        with self.files.writing(self.name) as file:
            write_segment(file, records)

    def read(self, histories: bool) -> list[Record]:
        """Returns none if the file can't be read. One that is replaced during the reading is tried once more."""
        for _ in range(2):
            try:
                with self.files.reading(self.name) as file, damage_as_error():
                    if file is None:
                        return []
                    return Segment(file, self.files.where(self.name)).all_records(histories)
            except (Damaged, Unreadable, Vanished):
                continue
        return []
