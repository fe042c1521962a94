"""What one launch asked of one sweep: enough to make its tables with no sweep file and no trainable."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from .files import FORMAT
from .records import Record


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Pruning(Frozen):
    """Where a config's unfinished runs were left, and its mean objective there."""

    epoch: int
    score: float | None


class Entry(Frozen):
    """A variant at one config, with a run id for each seed."""

    variant: str
    phase: str = "grid"
    config_id: str
    config: dict[str, Any]
    seeds: tuple[int, ...]
    run_ids: tuple[str, ...]
    #: The config's place among a search's proposals, from 1. One that was found in the storage has none.
    trial: int | None = None
    pruning: Pruning | None = None
    #: The parameters of a search, and the axes of a grid, whose `when` doesn't hold here.
    unsearched: tuple[str, ...] = ()
    #: In a search: the `point` of its study.
    point: int = 0


class Objective(Frozen):
    metric: str
    maximize: bool

    def in_words(self) -> str:
        return f"{'highest' if self.maximize else 'lowest'} mean {self.metric}"


class Requirement(Frozen):
    """Bounds that a search's winner must meet. `over` is "mean" or "worst_seed"."""

    metric: str
    min: float | None
    max: float | None
    over: str


class Goal(Frozen):
    objectives: tuple[Objective, ...]
    require: tuple[Requirement, ...] = ()


class StudyState(Frozen):
    """The search of one variant at one point of the grid.

    `log` is the key of its log, and `importances` are by objective and parameter.
    """

    variant: str
    log: str
    #: Whether it has made and judged all of its proposals, and whether that is because its space ran out.
    decided: bool
    exhausted: bool
    importances: dict[str, dict[str, float]] = {}
    #: Its place among its variant's points of the grid, and the values that the grid's axes have there.
    point: int = 0
    fixed: dict[str, Any] = {}


class SearchState(Frozen):
    parameters: tuple[str, ...]
    goal: Goal
    trials: int
    sampler: str
    confirm_top: int
    studies: tuple[StudyState, ...]


class Bounds(Frozen):
    min: float | None = None
    max: float | None = None


class Tuning(Frozen):
    """The axes over which each cell takes its own best config, and what is best."""

    over: tuple[str, ...]
    by: Objective


class TableLayout(Frozen):
    """What a table shows.

    `entries` index the manifest's. `rows` and `columns` name "variant" or parameters. No `metrics` means all. In a
    search, `entries` index its studies.
    """

    name: str
    entries: tuple[int, ...]
    rows: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    baseline: str | None = None
    #: What chose the entries: as the title says it, and as axes with the values wanted.
    where: str = ""
    conditions: tuple[tuple[str, Any], ...] = ()
    #: A metric within the training distribution, and the same one beyond it.
    gap: tuple[str, str] | None = None
    #: Each is passed by the seeds whose metrics are within all of its bounds.
    checks: dict[str, dict[str, Bounds]] = {}
    #: Each is the first step, or else epoch, at which a seed's metrics were within all of its bounds.
    reached: dict[str, dict[str, Bounds]] = {}
    headings: dict[str, str] = {}
    per_seed: bool = False
    metrics_in: Literal["columns", "rows"] = "columns"
    plot: Literal["auto", "heatmap", "none"] = "auto"
    #: These three apply in this order: to the epochs of a run, to the runs of a seed, and to the configs of a cell.
    select: Objective | None = None
    mean_over: tuple[str, ...] = ()
    tune: Tuning | None = None
    rank: bool = False
    #: These two follow from the other keys, unless they are set.
    average: bool | None = None
    bold: Literal["table", "column", "none"] | None = None
    two_groups: bool = True
    #: The metrics across and up a figure.
    scatter: tuple[str, str] | None = None
    #: Whether `load_table` gives this table in place of the first.
    default: bool = False

    def named_metrics(self) -> list[str]:
        """Returns the metrics that it names to be shown, in their order."""
        of_gap = [metric for metric in self.gap or () if metric not in self.metrics]
        return list(dict.fromkeys([*(self.scatter or ()), *of_gap, *self.metrics]))

    def needs_histories(self) -> bool:
        return bool(self.reached or self.select)

    def has_average(self) -> bool:
        return bool(self.columns) and (self.rank if self.average is None else self.average)

    def bold_within(self) -> str:
        """Some keys imply that the columns are different tasks. Tuned variants across the top are rivals, though."""
        are_tasks = self.rank or self.average or self.scatter or (self.tune and "variant" not in self.columns)
        return self.bold or ("column" if are_tasks and self.columns else "table")

    def shows_winners(self) -> bool:
        """Of a search's table: whether it has a cell for each winner, and not a list of the best configs."""
        arranged = self.columns or self.gap or self.checks or self.reached or self.metrics_in == "rows"
        return bool(arranged or self.tune or self.mean_over or self.rank or (self.select and not self.scatter))


class Figure(Frozen):
    """A published number and the ± beside it, with the digits that they were typed with."""

    value: str
    spread: str = ""


class Published(Frozen):
    """The numbers that one source has published. `figures` are by variant and metric."""

    source: str
    figures: dict[str, dict[str, Figure]]


class Inputs(Frozen):
    """Hashes by name, from which a later launch can say what has been edited.

    `files` are the `{file: ...}` parameters. Those `mentioned`, by the code or by a text parameter, are in no run id.
    """

    modules: dict[str, str] = {}
    files: dict[str, str] = {}
    mentioned: dict[str, str] = {}


class Manifest(Frozen):
    """What one launch of a sweep asked for.

    `version` is the one in the run ids. Where the sweep pins it, `code` is the code that it first stood for. The
    manifest of a search is written again as its entries grow.
    """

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
    #: The same for a search's confirmations from before a rerun, and for runs that started from other weights than
    #: they should. They count as missing, and train if they are wanted.
    stale: dict[str, int] = {}
    #: `stop` and `select`, as in a sweep file.
    rules: dict[str, dict[str, Any]] = {}
    search: SearchState | None = None
    warnings: tuple[str, ...] = ()
    #: The file that holds a user's trainable, relative to the storage.
    source: str | None = None
    #: A sweep's `command`, as it was typed.
    command: str | None = None
    #: The key of each `score`, by its name. See `scores`.
    scores: dict[str, str] = {}
    #: For each run that was to go on from a shorter one, that run.
    continued: dict[str, str] = {}
    #: The weights files and run folders of other sweeps that its runs start from, by their names in the storage.
    starts_from: tuple[str, ...] = ()
    #: For each config of theirs: its sweep's file, relative to the storage, or a shipped sweep's name.
    stage_files: dict[str, str] = {}
    #: "all", "best" or "none". In a grid, `keep_by` says what is best.
    keep: str = "all"
    keep_by: Objective | None = None
    #: What tells the entries apart: "variant", and parameters.
    axes: tuple[str, ...] | None = None
    published: tuple[Published, ...] = ()
    inputs: Inputs = Inputs()
    #: What launches have found about the runs that the first engine stored, so that the next needn't look again.
    #: None in that engine's own manifests.
    audited: dict[str, dict[str, str]] | None = None

    def profile_text(self) -> str:
        """Returns words such as "profile quick, with seeds=5"."""
        overrides = f", with {', '.join(self.overrides)}" if self.overrides else ""
        return f"profile {self.profile}{overrides}"

    def run_ids(self) -> set[str]:
        return {run_id for entry in self.entries for run_id in entry.run_ids}

    def is_undecided(self) -> bool:
        """Whether it is a search that may yet propose or promote a config."""
        return self.search is not None and not all(study.decided for study in self.search.studies)

    def outdated(self, records: Mapping[str, Record]) -> set[str]:
        """Returns the runs whose records the rerun has yet to replace."""
        return {run for run, wanted in self.rerun.items() if run in records and records[run].generation < wanted}

    def is_stale(self, record: Record) -> bool:
        return record.generation < self.stale.get(record.run_id, 0)

    def half_rerun(self, records: Mapping[str, Record]) -> bool:
        return 0 < len(self.outdated(records)) < len(self.rerun)
