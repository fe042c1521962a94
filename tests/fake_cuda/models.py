"""Every shipped model, example and the starter, at a small size. Each epoch has several steps, and a short batch."""

import functools
import sys
from dataclasses import dataclass, field
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path

from packs import ATTRIBUTES, CATLPN, RENDERER, TAUGHT, members

from catsweep.trainables.models.attributes.model import Attributes
from catsweep.trainables.models.catlpn.model import CatLPN
from catsweep.trainables.models.clevr.model import Clevr
from catsweep.trainables.models.renderer.model import Renderer

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Case:
    model: type
    params: dict
    #: What the second member differs in, besides its seed and its rate.
    changes: dict = field(default_factory=dict)

    def pack(self, clevr_folder):
        params = self.params | {"epochs": 2, "eval_every": 1}
        params |= {"folder": str(clevr_folder)} if self.model is Clevr else {}
        return members(params, (0, {}), (1, {"lr": 2e-3} | self.changes))


@functools.cache
def imported(path):
    """Under a name by which both processes know its classes."""
    loader = SourceFileLoader(f"{__name__}.{path.name.partition('.')[0]}", str(path))
    module = sys.modules[loader.name] = module_from_spec(spec_from_loader(loader.name, loader))
    loader.exec_module(module)
    return module


CASES = {
    "catlpn": Case(CatLPN, TAUGHT | {"eval_examples": 40, "refine_steps": 1}, {"beta": 0.1}),
    "catlpn-attention": Case(CatLPN, CATLPN | {"eval_examples": 40, "architecture": "attention"}, {"data_seed": 1}),
    "renderer": Case(Renderer, RENDERER, {"support": "diagonal"}),
    "attributes": Case(Attributes, ATTRIBUTES),
    "clevr": Case(Clevr, {"image_size": 8, "width": 8, "channels": 2, "batch_size": 10}),
    "spirals": Case(imported(ROOT / "examples/spirals.py").Spirals, {"batch_size": 120}, {"jitter": 0.2}),
    "modular_addition": Case(imported(ROOT / "examples/modular_addition.py").Addition, {"batch_size": 100}),
    "starter": Case(imported(ROOT / "orchestrator/cli/starter/model.py.in").Model, {"batch_size": 120}),
}
