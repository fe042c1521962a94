"""Scores for stored runs. They give what a run that was launched with a larger setting would have reported.

A sweep asks for them with `score: catlpn/long_chains` or `score: catlpn/test_time_search`. Neither trains anything.
"""

import torch
from torch import Tensor

from ...packable import Data
from .config import LONGEST_CHAIN, CatLPNConfig
from .model import CatLPN

REFINE_STEPS = 200


def long_chains(model: CatLPN, data: Data, config: CatLPNConfig) -> dict[str, Tensor]:
    """Returns the metrics of chains of up to 16 steps."""
    return _gained(model, config, "longest_chain", LONGEST_CHAIN)


def test_time_search(model: CatLPN, data: Data, config: CatLPNConfig) -> dict[str, Tensor]:
    """Returns the metrics of up to 200 steps of test-time search."""
    return _gained(model, config, "refine_steps", REFINE_STEPS)


def _gained(model: CatLPN, config: CatLPNConfig, field: str, value: int) -> dict[str, Tensor]:
    """Returns the metrics that the run lacks, and would have with this value of the field."""
    larger = config.model_copy(update={field: value})
    with torch.no_grad():
        metrics = model.evaluate(model.data(larger, next(model.parameters()).device), larger)
    needs = {name: least for name, (own, least) in config.metric_needs.items() if own == field}
    return {name: score for name, score in metrics.items() if needs.get(name, 0) > getattr(config, field)}
