"""What one launch asked of one sweep: enough to make its tables with no sweep file and no trainable."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from .files import FORMAT


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Entry(_Frozen):
    """A variant at one config, with a run id for each seed."""

    variant: str
    phase: str = "grid"
    config_id: str
    config: dict[str, Any]
    seeds: tuple[int, ...]
    run_ids: tuple[str, ...]


class TableLayout(_Frozen):
    """`entries` index the manifest's. `rows` and `columns` name "variant" or parameters. No `metrics` means all."""

    name: str
    entries: tuple[int, ...]
    rows: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    baseline: str | None = None
    where: str = ""


class Manifest(_Frozen):
    """`version` is the one in the run ids. `code` differs from it where the sweep pins a version."""

    format: int = FORMAT
    launch: str
    sweep: str
    profile: str
    trainable: str
    version: str
    code: str
    entries: tuple[Entry, ...]
    tables: tuple[TableLayout, ...]
    better: dict[str, str]

    def run_ids(self) -> set[str]:
        return {run_id for entry in self.entries for run_id in entry.run_ids}


class Failures(_Frozen):
    """Why runs of a launch failed, by run id. A failure is no record: the next launch tries the run again."""

    format: int = FORMAT
    errors: dict[str, str]
