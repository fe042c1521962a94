"""CatLPN's additions: learned weights, two-step examples and test-time search."""

import itertools
import math

import numpy as np
import pytest
import torch
from packs import CATLPN, CPU
from pydantic import ValidationError
from torch.nn.functional import cross_entropy

from catsweep.trainables.models.catlpn.config import CatLPNConfig
from catsweep.trainables.models.catlpn.model import CatLPN
from catsweep.trainables.models.catlpn.refining import refine

MOVES = [lambda g: g, np.fliplr, np.flipud, *(lambda g, k=k: np.rot90(g, k) for k in (1, 2, 3))]
TRANSPOSES = [np.transpose, lambda g: np.rot90(g, 2).T]
TERMS = {"reconstruction": 0.5, "kl": 2.0, "assoc": 0.1, "identity": 0.02, "closure": 0.004}
NUMBERS = {"beta": 0.25, "lambda_assoc": 1.0, "lambda_identity": 0.0, "lambda_closure": 10.0}


def made(**changes):
    torch.manual_seed(0)
    config = CatLPNConfig(**CATLPN | changes)
    return CatLPN(config), CatLPN.data(config, CPU), config


def which(before, after):
    """For each pair of 5×5 grids, its place among the six moves and the two transposes."""
    pairs = zip(before.view(-1, 5, 5).numpy(), after.view(-1, 5, 5).numpy(), strict=True)
    return np.array([[np.array_equal(move(x), y) for move in MOVES + TRANSPOSES].index(True) for x, y in pairs])


@pytest.mark.parametrize("weighting", ["learned", "learned_all"])
def test_learned_weights_start_at_the_lambdas_and_settle_where_each_weighted_term_is_one(weighting):
    model, data, config = made(weighting=weighting, **NUMBERS)
    terms = {name: torch.tensor(value) for name, value in TERMS.items()}
    assert model.total(terms, NUMBERS).item() == pytest.approx(0.5 + 0.25 * 2 + 0.1 + 10 * 0.004)
    terms["reconstruction"] = torch.tensor(1.5)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(60):
        optimizer.zero_grad()
        (loss := model.total(terms, NUMBERS)).backward()
        optimizer.step()
    found = model.evaluate(data, config)
    assert [found[f"weight_{law}"].item() for law in ("assoc", "identity", "closure")] == pytest.approx([10, 0, 250])
    vae = 1 + math.log(2) if weighting == "learned_all" else 2
    assert loss.item() == pytest.approx(vae + 1 + math.log(0.1) + 1 + math.log(0.04), rel=1e-5)


def test_pairs_of_two_steps_take_their_share_of_the_same_grids():
    sizes = {"grid_size": 5, "symbols": 10, "train_examples": 4000}
    plain, pairs = made(**sizes)[1], made(**sizes, two_step_data="pairs", two_step_share=0.75)[1]
    assert torch.equal(plain.train["x"], pairs.train["x"])
    assert torch.equal(plain.train["y"][3000:], pairs.train["y"][3000:])
    grid = torch.arange(25)
    twice = [b(a(grid.view(5, 5).numpy())).ravel() for a, b in itertools.product(MOVES, repeat=2)]
    expected = np.bincount(which(grid.repeat(36), torch.tensor(np.array(twice)))) / 36
    found = np.bincount(which(pairs.train["x"][:3000], pairs.train["y"][:3000])) / 3000
    assert found == pytest.approx(expected, abs=0.025)


def test_a_triple_is_two_single_steps():
    train = made(grid_size=5, symbols=10, train_examples=1000, two_step_data="triples", two_step_share=0.3)[1].train
    steps = zip(which(train["x"], train["y"]), which(train["y"], train["y2"]), strict=True)
    assert set(steps) == set(itertools.product(range(6), repeat=2))
    assert train["is_triple"].sum() == 300


def test_triples_add_the_composed_programs_error_on_the_second_grid():
    (plain, _, _), (model, data, _) = made(), made(two_step_data="triples")
    batch = dict(data.train) | {"epsilon": torch.randn(70, 8), "epsilon2": torch.randn(70, 8)}
    errors = []
    for i in range(35):
        x, y, y2 = (model.one_hot(batch[name][i : i + 1]) for name in ("x", "y", "y2"))
        (mu1, log1), (mu2, log2) = model.encode(x, y), model.encode(y, y2)
        z1, z2 = (
            mu1 + log1.exp().sqrt() * batch["epsilon"][i, :, None],
            mu2 + log2.exp().sqrt() * batch["epsilon2"][i, :, None],
        )
        errors.append(cross_entropy(model.decode(x, model.compose(z1, z2))[..., 0].T, batch["y2"][i].long()).item())
    assert (model.loss(batch, NUMBERS) - plain.loss(batch, NUMBERS)).item() == pytest.approx(sum(errors) / 70, rel=1e-4)


@pytest.mark.parametrize("architecture", ["mlp", "attention"])
def test_refining_is_adam_on_each_example_alone_and_leaves_the_weights(architecture):
    model, data, _ = made(architecture=architecture)
    x, y, start = model.one_hot(data.train["x"][:3]), model.one_hot(data.train["y"][:3]), torch.randn(8, 3)
    with torch.no_grad():
        found = list(refine(model, x, y, start, 10, 0.05))
    assert len(found) == 11 and found[0] is start and all(p.grad is None for p in model.parameters())
    for i in range(3):
        z = start[:, i : i + 1].clone().requires_grad_()
        optimizer = torch.optim.Adam([z], lr=0.05)
        for _ in range(10):
            optimizer.zero_grad()
            logits = model.decode(x[..., i : i + 1], z)[..., 0].T
            cross_entropy(logits, data.train["y"][i].long(), reduction="sum").backward()
            optimizer.step()
        torch.testing.assert_close(found[-1][:, i], z[:, 0].detach(), atol=1e-4, rtol=0)


class Chooses(CatLPN):
    """Its eight latents weigh the eight symmetries, and its encoder always says "identity"."""

    def encode(self, x, y):
        return torch.eye(8)[:, :1].expand(8, x.shape[2]) * 2, torch.zeros(8, x.shape[2])

    def decode(self, x, z):
        cells = torch.tensor(np.array([move(np.arange(25).reshape(5, 5)).ravel() for move in MOVES + TRANSPOSES]))
        return (x[:, cells] * z.softmax(0)[:, None]).sum(1) * 10


class Memorises(CatLPN):
    """Its latents are the answer's logits."""

    def decode(self, x, z):
        return z.reshape(x.shape)


def refined(kind, latents):
    config = CatLPNConfig(
        train_examples=1, eval_examples=300, width=4, latents=latents, refine_steps=20, refine_lr=0.3, composer=False
    )
    with torch.no_grad():
        return {name: value.item() for name, value in kind(config).evaluate(CatLPN.data(config, CPU), config).items()}


def test_search_finds_a_program_that_the_encoder_misses():
    found = refined(Chooses, 8)
    assert found["test_refined_acc_0"] == found["test_transfer_acc_1"] == pytest.approx(1 / 6, abs=0.06)
    assert found["test_refined_acc_0_unseen"] == found["test_blank_acc_0"] == 0
    assert found["test_refined_acc_20"] == found["test_refined_acc_20_unseen"] == found["val_blank_acc_20"] == 1
    assert "test_refined_acc_50" not in found


def test_a_code_for_the_answer_comes_to_fit_its_example_and_nothing_else():
    found = refined(Memorises, 250)
    assert (found["test_refined_fit_0"], found["test_refined_fit_20"]) == (0, 1)
    assert found["test_refined_acc_20"] == found["test_refined_acc_20_unseen"] == found["test_blank_acc_20"] == 0


def test_the_unseen_examples_are_the_two_transposes():
    chains = made(grid_size=5, symbols=10)[1].held_out["val"]
    assert set(which(chains.x, chains.transposed(chains.x))) == {6, 7}


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"two_step_share": 0.1}, "no effect without two_step_data"),
        ({"two_step_data": "triples", "composer": False}, "trains the composer"),
        ({"weighting": "learned", "composer": False}, "no structure losses"),
        ({"refine_lr": 1}, "no effect without refine_steps"),
        ({"refine_steps": 30}, "0, 1, 2, 5, 10, 20, 50"),
        ({"longest_chain": 17}, "less than or equal to 16"),
    ],
)
def test_impossible_and_idle_settings_are_refused(params, message):
    with pytest.raises(ValidationError, match=message):
        CatLPNConfig(**params)
