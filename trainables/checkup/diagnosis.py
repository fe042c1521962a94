"""The result of one of the doctor's checks."""

from typing import Literal, NamedTuple


class Diagnosis(NamedTuple):
    """What is "skipped" can't work here, and needs no fixing. A mode that "fell back" trained another way."""

    what: str
    verdict: Literal["ok", "skipped", "fell back", "failed"]
    detail: str

    @property
    def is_fault(self) -> bool:
        return self.verdict in ("fell back", "failed")
