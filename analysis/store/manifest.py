"""What one launch asked of one sweep: enough to make its tables with no sweep file and no trainable."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict

from .files import FORMAT
from .records import Record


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
    """`version` is the one in the run ids. Where the sweep pins it, `code` is the code that it first stood for."""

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
    #: The `--set` options.
    overrides: tuple[str, ...] = ()
    #: The generation that a `--rerun`, this launch's or an unfinished earlier one, wants of each run.
    rerun: dict[str, int] = {}

    def run_ids(self) -> set[str]:
        return {run_id for entry in self.entries for run_id in entry.run_ids}

    def outdated(self, records: Mapping[str, Record]) -> set[str]:
        """The runs whose records the rerun has yet to replace."""
        return {run for run, wanted in self.rerun.items() if run in records and records[run].generation < wanted}

    def half_rerun(self, records: Mapping[str, Record]) -> bool:
        return 0 < len(self.outdated(records)) < len(self.rerun)


class Failures(_Frozen):
    """Why runs of a launch failed, by run id. A failure is no record: the next launch tries the run again."""

    format: int = FORMAT
    errors: dict[str, str]
