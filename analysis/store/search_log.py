"""What a search has decided. Its log is a folder of these, each written once, before any run acts on it."""

from pydantic import BaseModel, ConfigDict

from .files import FORMAT


class Proposal(BaseModel):
    """A config that the sampler proposed.

    `position` has a coordinate for each parameter: the index of a choice or of a step, or else the value.
    """

    model_config = ConfigDict(frozen=True)

    config_id: str
    position: dict[str, int | float]
    #: It was found in the storage, and not asked of the sampler.
    stored: bool = False


class Promotion(BaseModel):
    """A config's survival of the rung at `epoch`. One that is never promoted from a rung is pruned there."""

    model_config = ConfigDict(frozen=True)

    config_id: str
    epoch: int


class Decisions(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    proposals: tuple[Proposal, ...] = ()
    promotions: tuple[Promotion, ...] = ()
