"""Stored runs are reused by version. If these numbers must move, raise the model's VERSION and pin the new ones."""

import pytest
from packs import ATTRIBUTES, CATLPN, RENDERER, TAUGHT, members, train

from catsweep.trainables.registry import find_trainable

PINNED = [
    ("catlpn", "1", CATLPN, {"train_loss": 2.47716, "test_kl": 0.0855475, "val_latent_mse_3": 0.0243701}),
    ("catlpn", "1", CATLPN | {"composer": False}, {"train_loss": 1.3543, "test_kl": 0.000903525}),
    ("renderer", "1", RENDERER, {"train_loss": 0.016002, "mse_all": 0.022308}),
    (
        "renderer",
        "1",
        RENDERER | {"model": "monolithic", "support": "diagonal"},
        {"train_loss": 0.0182287, "val_mse_id": 0.018077},
    ),
    ("renderer", "1", RENDERER | {"model": "rgba", "inputs": "raw"}, {"train_loss": 0.0136734, "mse_id": 0.0123384}),
    ("catlpn", "1", TAUGHT | {"refine_steps": 5}, {"train_loss": 3.02127, "weight_closure": 1.06184}),
    ("renderer", "1", RENDERER | {"sprites": 3}, {"train_loss": 0.0139197, "mse_all": 0.028146}),
    (
        "renderer",
        "1",
        RENDERER | {"sprites": 3, "model": "monolithic", "support": "diagonal"},
        {"train_loss": 0.0185667},
    ),
    ("attributes", "1", ATTRIBUTES, {"train_loss": 0.0226157, "mse_rotation": 0.0413149, "mse_colour": 0.0180302}),
    (
        "clevr",
        "1",
        {"image_size": 8, "width": 8, "channels": 2, "batch_size": 8},
        {"train_loss": 0.139003, "mse_ood": 0.141021},
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "version", "params", "expected"), PINNED)
def test_a_seeded_run_keeps_its_numbers_while_its_version_stands(name, version, params, expected, tmp_path, clevr):
    params = params | {"folder": str(clevr)} if name == "clevr" else params
    trainable, _ = find_trainable(name, tmp_path)
    finished, _ = train(trainable.load(), members(params | {"epochs": 4, "eval_every": 4}, (3, {})))
    metrics = finished["0"].history[-1].metrics
    assert trainable.version == version
    assert {metric: metrics[metric] for metric in expected} == pytest.approx(expected, rel=2e-4)
