"""What `catsweep clean` tells the user."""

from collections import Counter
from collections.abc import Iterator

from .cleaning import Cleaning
from .store.items import ENDED, ItemKind
from .store.scores import SCORE
from .text import count, printable

_UNITS = ("B", "kB", "MB", "GB", "TB")


def describe_cleaning(cleaning: Cleaning, removes: bool) -> str:
    """Returns the counts and sizes by kind, and what their removal means for finished runs."""
    root, sweep = cleaning.inventory.storage.root, cleaning.sweep
    if rows := _rows(cleaning):
        needs = "No sweep's latest launch needs" if sweep is None else f"Only the sweep {sweep} needs"
        lines = [
            f"{needs} these, in {root}:",
            *_table(rows),
            *_consequences(cleaning, "will " if removes else "would "),
        ]
    else:
        lines = [f"There is nothing to remove in {root}."]
    for launch, reason in cleaning.activity.running.items():
        outcome = "What it may need is kept." if sweep is None else "Until it has ended, no sweep can be removed."
        lines.append(f"The launch {launch} {reason}. {outcome}")
    if rows and not removes:
        lines.append("Nothing was removed. Add --yes to remove them.")
    return "".join(f"{printable(line)}\n" for line in lines)


def describe_freed(cleaning: Cleaning) -> str:
    """Returns the last line of a removal."""
    rows = _rows(cleaning)
    return f"Removed {size_text(sum(size for _, _, size in rows))}.\n" if rows else ""


def cleaning_warnings(cleaning: Cleaning) -> list[str]:
    return [
        f"you don't have permission to read {path}, so it is left as it is"
        for path in sorted(cleaning.inventory.storage.unreadable)
    ]


def size_text(size: float) -> str:
    """Returns bytes as in "812 B" or "1.4 GB"."""
    power = next((power for power in range(len(_UNITS)) if round(size / 1000**power, 1) < 1000), len(_UNITS) - 1)
    return f"{size / 1000**power:,.{1 if power else 0}f} {_UNITS[power]}"


def _rows(cleaning: Cleaning) -> list[tuple[str, int, float]]:
    """Returns each kind's name, count and bytes. A log in many files counts once."""
    inventory, removal = cleaning.inventory, cleaning.removal
    things: dict[ItemKind, set[str]] = {kind: set() for kind in ItemKind}
    sizes = Counter[ItemKind]()
    for item in removal.items:
        is_a_part = item.kind in (ItemKind.LOG, ItemKind.HEARTBEAT, ItemKind.DECISIONS)
        things[item.kind].add(item.owner if is_a_part else item.name.replace(ENDED, ".json"))
        sizes[item.kind] += item.size
    for log in removal.searches:
        if rung_bytes := inventory.search(log).rung_bytes:
            things[ItemKind.DECISIONS].add(log)
            sizes[ItemKind.DECISIONS] += rung_bytes
    rows: list[tuple[str, int, float]] = [(kind.value, len(things[kind]), sizes[kind]) for kind in ItemKind]
    dropped = removal.runs | removal.scores
    records = sum(record.run_id in dropped for record in inventory.records)
    rows.append(("records", records, sum(inventory.record_bytes[run] for run in dropped)))
    return [(name, number, size) for name, number, size in rows if number]


def _table(rows: list[tuple[str, int, float]]) -> Iterator[str]:
    total = "total", sum(number for _, number, _ in rows), sum(size for _, _, size in rows)
    cells = [(name, f"{number:,}", size_text(size)) for name, number, size in (*rows, total)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for name, number, size in cells:
        yield f"  {name:<{widths[0]}}  {number:>{widths[1]}}  {size:>{widths[2]}}"


def _consequences(cleaning: Cleaning, would: str) -> Iterator[str]:
    """Says what becomes of finished runs. `would` goes before each verb."""
    removal, standing = cleaning.removal, cleaning.inventory.standing
    if cleaning.sweep is not None:
        gone = count(len(removal.runs), "finished run")
        yield f"{gone} {would}be removed, results and weights alike. A new launch {would}train from the start."
        if cleaning.shared:
            yield f"Other sweeps use or start from {count(len(cleaning.shared), 'more run')}, whose results stay."
    staying = {run: r for run, r in standing.items() if run not in removal.runs and not r.trainable.startswith(SCORE)}
    weights, folders, kept_folders = set[str](), set[str](), set[str]()
    removed = {item.name for item in removal.items}
    for item in cleaning.inventory.items:
        if record := staying.get(item.owner):
            if item.name == record.weights and item.name in removed:
                weights.add(item.owner)
            elif item.kind is ItemKind.FOLDER and item.generation == record.generation:
                (folders if item.name in removed else kept_folders).add(item.owner)
    folders -= kept_folders
    if weights:
        yield (
            f"{count(len(weights), 'finished run')} that no sweep's latest launch uses {would}lose {_its(weights)} "
            "weights. The metrics stay, and only --rerun brings weights back."
        )
    elif cleaning.sweep is None and not folders:
        yield f"No finished run {would}lose its weights."
    if folders:
        yield f"{count(len(folders), 'finished run')} {would}lose {_its(folders)} folder, with any weights saved there."


def _its(runs: set[str]) -> str:
    return "its" if len(runs) == 1 else "their"
