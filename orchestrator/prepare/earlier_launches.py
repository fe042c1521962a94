"""What earlier launches have left in the storage for a sweep."""

import json
from collections.abc import Iterator

from ...analysis.store import Manifest, Storage
from ...search_spaces.sweep import Sweep
from ...trainables.trainable import Trainable


def with_stored_ids(sweep: Sweep[Trainable], storage: Storage) -> Sweep[Trainable]:
    """The sweep, with the ids that an earlier release gave its configs in this storage."""
    if not sweep.schema.once_counted:
        return sweep
    configs = {name: json.loads(text) for name, text in storage.configs(sweep.schema.name, sweep.version).items()}
    for manifest in manifests_of(sweep, storage):  # these add the runs that have only a checkpoint or a rung
        configs |= {entry.config_id: entry.config for entry in manifest.entries}
    return sweep.with_earlier_ids(configs)


def manifests_of(sweep: Sweep[Trainable], storage: Storage) -> Iterator[Manifest]:
    """Those of every launch of this version of its trainable, by any sweep."""
    for name, launches in storage.launches().items():
        for manifest in filter(None, (storage.manifest(*name, launch) for launch in launches)):
            if (manifest.trainable, manifest.version) == (sweep.schema.name, sweep.version):
                yield manifest
