"""What a model reaches outside itself, such as a backbone built at import or a global counter.

Runs share a process, so each must find these as they were before any run.
"""

from typing import Any

import numpy as np
import torch

from ...packable import Packable
from ..members import stand_ins
from . import kinds, snapshots
from .anatomy import Anatomy
from .code import OwnCode
from .memory import PlainMemory

#: A module's variable that holds more is taken for data, which is neither watched nor copied. Weights are never that.
DATA_BYTES, DATA_ITEMS = 16 * 2**20, 10_000
_OF_A_RUN = torch.Tensor, torch.nn.Module


class Surroundings:
    def __init__(self, model: type[Packable]) -> None:
        self.own, self.plain = OwnCode(model), PlainMemory(torch.device("cpu"))
        self.pristine = Anatomy({"class": model}, self.own, _is_large)
        self.data = {id(thing) for thing in self.pristine.things(kinds.CONSTANT).values()}
        things = self.pristine.things(kinds.MEMORY).values()
        self.copies = {id(thing): (thing, self.plain.rows(thing)[0].clone()) for thing in things}
        self.cache_sizes = {cache: cache.cache_info().currsize for cache in self.pristine.things(kinds.CACHE).values()}

    def anatomy(self, ignored: tuple[str, ...] = (), **roots: Any) -> Anatomy:
        return Anatomy(roots, self.own, lambda thing: id(thing) in self.data, ignored=ignored)

    def untouched(self, anatomy: Anatomy) -> set[str]:
        """The paths of the memory that is ours, and still as it was."""
        ours = ((path, thing) for path, thing in anatomy.things(kinds.MEMORY).items() if id(thing) in self.copies)
        return {path for path, thing in ours if torch.equal(self.plain.rows(thing)[0], self.copies[id(thing)][1])}

    def restore(self) -> None:
        for thing, before in self.copies.values():
            if isinstance(thing, torch.UntypedStorage):
                stand_ins.narrow(thing)
            if not torch.equal(self.plain.rows(thing)[0], before):
                self.plain.fill(thing, [before])
        for cache, size in self.cache_sizes.items():
            if cache.cache_info().currsize != size and any(isinstance(x, _OF_A_RUN) for x in kinds.CACHE.held(cache)):
                cache.cache_clear()
        snapshots.undo(self.pristine)


def _is_large(thing: Any) -> bool:
    if isinstance(thing, list | dict | set):
        return len(thing) > DATA_ITEMS
    if isinstance(thing, np.ndarray):
        return thing.nbytes > DATA_BYTES
    return type(thing) is torch.Tensor and thing.layout == torch.strided and thing.nbytes > DATA_BYTES
