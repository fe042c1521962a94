"""Gives one sweep the weights that the storage has now, for the commands that train nothing before it."""

from pathlib import Path
from typing import Any

from ...analysis.store import Manifest, Storage
from ...search_spaces import InputError
from ...search_spaces.cluster import Request
from ...search_spaces.expansion import Point
from ...search_spaces.identity import DataFile, StageWeights, replace_files
from ...search_spaces.sweep import Sweep
from ...trainables.trainable import Trainable
from ..plan.manifests import make_manifest
from ..worker.stored_outputs import fetch_start
from .earlier_launches import with_stored_ids
from .stages import NotYet, in_stages, with_weights


def with_stored_weights(sweep: Sweep[Trainable], request: Request[Trainable], storage: Storage) -> Sweep[Trainable]:
    """Raises `NotYet` if an earlier sweep has to be launched first."""
    in_stages(request.sweeps)
    wanted = {wanted.sweep for wanted in sweep.weights_of}
    if wanted and not storage.exists():
        raise NotYet(f"there is no storage {storage.root}")
    manifests = {other.name: _manifest(other, request, storage) for other in request.sweeps if other.name in wanted}
    return with_weights(sweep, manifests, storage)[0]


def local_params(point: Point, seed: int, storage: Storage | None, scratch: Path) -> dict[str, Any]:
    """Returns a run's parameters, with the user's own data files, and with copies of weights in `scratch`."""

    def path(file: DataFile) -> str:
        if not (isinstance(file, StageWeights) and storage):
            return str(file.path.absolute())
        if not ((origin := file.origins.get(seed)) and origin.stored):
            raise InputError(origin.lack if origin else f"{file.name} has no weights for seed {seed}")
        return str(fetch_start(storage, origin.stored, scratch / origin.run_id))

    return replace_files(point.params, path)


def _manifest(sweep: Sweep[Trainable], request: Request[Trainable], storage: Storage) -> Manifest:
    if not sweep.search:
        return make_manifest(with_stored_ids(with_stored_weights(sweep, request, storage), storage), launch="")
    if (manifest := storage.manifest(sweep.name, sweep.profile)) is None:
        raise NotYet(f"{sweep.name} has yet to be trained")
    return manifest
