"""What a sweep's `search` asks for, once it is checked."""

from dataclasses import asdict, dataclass

from ..errors import Place
from ..identity import content, digest
from .regions import Region


@dataclass(frozen=True)
class ObjectiveSpec:
    metric: str
    maximize: bool


@dataclass(frozen=True)
class RequirementSpec:
    metric: str
    min: float | None
    max: float | None
    over: str


@dataclass(frozen=True)
class Halving:
    min_epochs: int
    factor: int
    place: Place


@dataclass(frozen=True)
class Search:
    """Each variant has a region, and is searched on its own with all of the `trials`."""

    regions: tuple[Region, ...]
    #: In the file's order.
    parameters: tuple[str, ...]
    objectives: tuple[ObjectiveSpec, ...]
    require: tuple[RequirementSpec, ...]
    trials: int
    sampler: str
    pruner: Halving | None
    #: How many configs are confirmed, and on which seeds.
    confirm_top: int
    confirm_seeds: tuple[int, ...]
    seed: int
    batch: int | None
    repeatable: bool
    #: Where each metric was named.
    places: dict[str, Place]
    #: Warnings of what may be a mistake in it.
    cautions: tuple[str, ...]

    def metrics(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*(o.metric for o in self.objectives), *(r.metric for r in self.require)]))

    def keys(self, region: Region) -> list[str]:
        """Returns the names that its log may have from an earlier release, and last the name of a new log."""
        question = {  # what only makes a search longer or surer is left out
            "objectives": {objective.metric: objective.maximize for objective in self.objectives},
            "require": {requirement.metric: asdict(requirement) for requirement in self.require},
            "sampler": [self.sampler, self.seed],
            "pruner": self.pruner and [self.pruner.min_epochs, self.pruner.factor],
        }
        examples = [*region.namer.earlier_ids(region.example.params), region.example.config_id]
        return [digest(content(question | {"region": region.identity(example)})) for example in examples]
