"""Readable names for a sweep's configs and runs."""

from collections.abc import Iterator

from .exports import all_keys
from .store import Entry, Manifest
from .tables.labels import VARIANT, labels_of, value_of, varies


def runs_of(manifest: Manifest) -> Iterator[tuple[str, Entry, int]]:
    """Yields each run's id, entry and seed. A run that several entries share comes once, with the first of them."""
    seen = set()
    for entry in manifest.entries:
        for seed, run_id in zip(entry.seeds, entry.run_ids, strict=True):
            if run_id not in seen:
                seen.add(run_id)
                yield run_id, entry, seed


class ConfigNames:
    """Names an entry by what tells it from the sweep's others."""

    def __init__(self, manifest: Manifest) -> None:
        axes, entries = manifest.axes, manifest.entries
        if axes is None:  # an early catsweep stored none
            axes = tuple(name for name in all_keys(entry.config for entry in entries) if varies(entries, name))
        self.searched = manifest.search.parameters if manifest.search else ()
        self.axes = [axis for axis in all_keys([axes, self.searched]) if axis != VARIANT]

    def parts(self, entry: Entry) -> list[str]:
        """Returns words such as ["Full", "trial=3", "lr=0.01234"]. A search's numbers are rounded."""
        parts = [] if entry.variant == "default" else [entry.variant]
        if entry.trial is not None:
            parts.append(f"trial={entry.trial}")
        labels = labels_of([entry], self.axes)
        for axis in (axis for axis in self.axes if labels[axis][0]):
            is_rounded = axis in self.searched and isinstance(value := value_of(entry, axis), float)
            parts.append(f"{axis}={value:.4g}" if is_rounded else f"{axis}={labels[axis][0]}")
        return parts

    def of_run(self, entry: Entry, seed: int) -> str:
        return ", ".join([*self.parts(entry), f"seed {seed}"])
