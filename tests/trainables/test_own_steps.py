"""Models that bring their own optimisers or their own step."""

import pytest
import torch
from own_steps import Averaging
from packs import Toy, members, notices, train


def test_a_member_that_turns_nan_changes_nothing_for_its_neighbours():
    calm, _ = train(Averaging, members({}, (0, {}), (1, {}), (2, {"lr": 0.03})))
    upset, events = train(Averaging, members({}, (0, {}), (1, {"penalty": 2}), (2, {"lr": 0.03})))
    assert [upset[run].status for run in "012"] == ["done", "diverged", "done"]
    assert notices(events) == []
    for run in "02":
        assert upset[run].provenance["mode"].startswith("packed")
        assert upset[run].history == calm[run].history


class OwnOptimizer(Toy):
    def build_optimizers(self, numbers):
        return torch.optim.RMSprop(self.parameters(), numbers["lr"])


class Reading(OwnOptimizer):
    def __init__(self, config):
        super().__init__(config)
        self.betas = config.adam_beta1, config.adam_beta2

    def build_optimizers(self, numbers):
        return torch.optim.AdamW(self.parameters(), numbers["lr"], self.betas, weight_decay=numbers["weight_decay"])


@pytest.mark.parametrize(
    ("model", "params", "said"),
    [
        (OwnOptimizer, {"clip_norm": 1.0}, None),
        (OwnOptimizer, {"weight_decay": 0.1}, "`weight_decay` has no effect, because OwnOptimizer has its own build_"),
        (OwnOptimizer, {"optimizer": "sgd"}, "`optimizer` has no effect"),
        (OwnOptimizer, {"lr_schedule": "cosine"}, "The schedule of `lr` has no effect"),
        (Reading, {"weight_decay": 0.1, "adam_beta1": 0.5}, None),
        (Averaging, {"clip_norm": 1.0}, "`clip_norm` has no effect, because Averaging has its own train_step()"),
    ],
)
def test_a_setting_that_the_model_ignores_is_named(model, params, said):
    finished, events = train(model, members(params | {"epochs": 2}, (0, {})))
    assert finished["0"].status == "done"
    assert [text.startswith(said or "") for text in notices(events)] == ([True] if said else [])
