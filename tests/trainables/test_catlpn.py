import itertools

import numpy as np
import pytest
import torch
from packs import CATLPN, CPU
from scipy.special import log_softmax, softmax

from catsweep.trainables.models.catlpn.config import CatLPNConfig
from catsweep.trainables.models.catlpn.grids import Chains, transformations
from catsweep.trainables.models.catlpn.losses import batch_terms, kl_loss
from catsweep.trainables.models.catlpn.model import CatLPN
from catsweep.trainables.models.catlpn.networks import sample

NUMPY_MOVES = [lambda g: g, np.fliplr, np.flipud, *(lambda g, k=k: np.rot90(g, k) for k in (1, 2, 3))]


def weights(*sizes):
    return sum(a * b + b for a, b in itertools.pairwise(sizes))


def test_parameter_counts_are_those_of_the_papers_layers():
    vae = weights(500, 256, 256, 2 * 64) + weights(250 + 64, 256, 256, 250)
    assert sum(p.numel() for p in CatLPN(CatLPNConfig(composer=False)).parameters()) == vae
    assert sum(p.numel() for p in CatLPN(CatLPNConfig()).parameters()) == vae + weights(128, 256, 256, 64) + 64


def test_training_pairs_are_uniform_over_the_six_transformations_and_apart_from_held_out_grids():
    data = CatLPN.data(CatLPNConfig(train_examples=3000, eval_examples=100), CPU)
    pairs = zip(data.train["x"].view(-1, 5, 5).numpy(), data.train["y"].view(-1, 5, 5).numpy(), strict=True)
    which = [[np.array_equal(move(x), y) for move in NUMPY_MOVES].index(True) for x, y in pairs]
    assert np.bincount(which) / 3000 == pytest.approx([1 / 6] * 6, abs=0.025)
    grids = torch.cat([data.train["x"], *(g for chains in data.held_out.values() for g in (chains.x, chains.other))])
    assert len(grids.unique(dim=0)) == 3400
    assert grids.unique().tolist() == list(range(10))


def test_eight_of_the_36_pairs_give_a_transpose():
    steps = torch.cartesian_prod(torch.arange(6), torch.arange(6))
    grid, blank = np.arange(9).reshape(3, 3), torch.zeros(36, 9)
    results = [NUMPY_MOVES[b](NUMPY_MOVES[a](grid)) for a, b in steps.tolist()]
    transposed = [np.array_equal(r, grid.T) or np.array_equal(r, np.rot90(grid, 2).T) for r in results]
    assert (~Chains(blank, blank, steps, transformations(3)).seen(2)).tolist() == transposed
    assert sum(transposed) == 8


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_the_loss_is_the_papers(reduction):
    torch.manual_seed(0)
    config = CatLPNConfig(**CATLPN, kl_reduction=reduction)
    model = CatLPN(config)
    for parameter in model.parameters():
        parameter.data.normal_(std=0.2)
    batch = dict(CatLPN.data(config, CPU).train) | {"epsilon": torch.randn(70, 8)}

    def net(name, *inputs):
        h = np.concatenate([part.reshape(70, -1) for part in inputs], 1)
        for i in (0, 2, 4):
            layer = getattr(model, name)[i]
            h = (np.maximum(h, 0) if i else h) @ layer.weight.detach().double().numpy().T + layer.bias.detach().numpy()
        return h

    def f(x, z):
        return net("decoder", x, z).reshape(70, 4, 9)

    def c(a, b):
        return net("composer", a, b)

    x, y = (np.eye(4)[batch[name].numpy()].transpose(0, 2, 1) for name in "xy")
    mu, log_variance = np.split(net("encoder", x, y), 2, 1)
    z1 = mu + np.sqrt(np.exp(log_variance)) * batch["epsilon"].numpy()
    z2, z3, z_id = np.roll(z1, 1, 0), np.roll(z1, 2, 0), np.tile(model.z_id.detach().numpy().T, (70, 1))
    normal = torch.distributions.Normal
    kl = torch.distributions.kl_divergence(normal(torch.tensor(mu), torch.tensor(log_variance / 2).exp()), normal(0, 1))
    expected = {
        "reconstruction": -(y * log_softmax(f(x, z1), 1)).sum(1).mean(),
        "kl": getattr(kl, reduction)(1).mean().item(),
        "assoc": np.mean((c(z1, c(z2, z3)) - c(c(z1, z2), z3)) ** 2),
        "identity": np.mean((c(z1, z_id) - z1) ** 2) + np.mean((c(z_id, z1) - z1) ** 2),
        "closure": np.mean((softmax(f(softmax(f(x, z1), 1), z2), 1) - softmax(f(x, c(z1, z2)), 1)) ** 2),
    }
    grids = model.one_hot(batch["x"]), model.one_hot(batch["y"])
    posterior = model.encode(*grids)
    terms = batch_terms(model, *grids, sample(*posterior, batch["epsilon"].T)) | {"kl": kl_loss(*posterior, reduction)}
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected, rel=1e-4)
    numbers = {"beta": 0.3, "lambda_assoc": 2.0, "lambda_identity": 0.5, "lambda_closure": 70.0}
    total = np.dot([1, *numbers.values()], list(expected.values()))
    assert model.loss(batch, numbers).item() == pytest.approx(total, rel=1e-5)


@pytest.mark.parametrize("steps", [2, 4])
@pytest.mark.parametrize(("setting", "flows"), [("flow", True), ("stop", False)])
def test_the_gradient_flows_through_every_step_of_the_stepwise_branch_or_through_none(setting, flows, steps):
    class Unwired(CatLPN):
        """Its composer ignores the latents, so only decoding step by step can give them a gradient."""

        def compose(self, z1, z2):
            return self.z_id.expand_as(z1)

    model = Unwired(CatLPNConfig(**CATLPN, closure_gradient=setting, closure_steps=steps))
    x, z1 = torch.rand(4, 9, 5), torch.randn(8, 5, requires_grad=True)
    batch_terms(model, x, x, z1)["closure"].backward()
    assert (z1.grad is not None) == flows
    assert model.z_id.grad.any()


class Program(CatLPN):
    """Its latent is the true permutation of the cells."""

    def __init__(self, config):
        super().__init__(config)
        self.z_id = torch.nn.Parameter(torch.arange(25.0)[:, None])
        self.decoder.logits = self.logits

    def encode(self, x, y):
        six = transformations(5)
        moves = torch.cat([six, six[1][six[3]][None], six[2][six[3]][None]])
        z = moves[(x[:, moves] * y[:, None]).sum((0, 2)).argmax(0)].T.float()
        return z, torch.zeros_like(z)

    def logits(self, x, z):
        return 50 * x.gather(1, z.long().expand_as(x))

    def compose(self, z1, z2):
        return z1.gather(0, z2.long())


class AnswerCode(Program):
    """Its latent is y itself."""

    def encode(self, x, y):
        return y.argmax(0).float(), torch.zeros_like(y[0])

    def logits(self, x, z):
        return 50 * self.one_hot(z.T.long())

    def compose(self, z1, z2):
        return z2


def scores(model_class, **changes):
    config = CatLPNConfig(**{"train_examples": 1, "eval_examples": 3000, "width": 4} | changes)
    with torch.no_grad():
        return {k: v.item() for k, v in model_class(config).evaluate(CatLPN.data(config, CPU), config).items()}


@pytest.mark.slow
@pytest.mark.parametrize("composer", [True, False])
def test_a_true_program_passes_every_way_of_scoring_but_not_the_control(composer):
    found = scores(Program, composer=composer)
    for name, value in found.items():
        if "last_only" not in name and ("_acc_" in name or "agree" in name or "_cos_" in name):
            assert value == pytest.approx(1), name
        if "weight" not in name and any(part in name for part in ("closure", "assoc", "identity", "_mse_")):
            assert value == pytest.approx(0, abs=1e-9), name
    assert found["test_last_only_acc_2"] == pytest.approx(1 / 6, abs=0.02)
    assert ("test_closure_2" in found) == composer


def test_a_code_for_the_answer_passes_chain_and_the_control_only():
    found = scores(AnswerCode)
    assert found["test_chain_acc_4"] == found["test_chain_acc_2_unseen"] == found["test_last_only_acc_3"] == 1
    assert found["test_base_acc_1"] == 1
    assert found["test_base_acc_2"] == pytest.approx(1 / 6, abs=0.02)  # right when the first step is the identity
    assert found["test_base_acc_2_seen"] == pytest.approx(6 / 28, abs=0.025)
    assert found["test_base_acc_2_unseen"] == found["test_transfer_acc_1"] == found["val_transfer_acc_2"] == 0


def test_blocks_count_the_steps_that_are_not_the_identity():
    class Stuck(AnswerCode):
        def compose(self, z1, z2):
            return z1

    # It answers y₁, which is right when the later steps cancel.
    grid = np.arange(9).reshape(3, 3)
    cancel = [np.array_equal(b(a(grid)), grid) for a, b in itertools.product(NUMPY_MOVES[1:], repeat=2)]
    found = scores(Stuck)
    assert found["test_chain_acc_3_block3"] == pytest.approx(np.mean(cancel), abs=0.025)
    assert (found["test_last_only_acc_4_block4"], found["test_transfer_acc_4_block4"]) == (1, 0)


def test_the_declared_metrics_are_the_reported_ones():
    for params in ({"longest_chain": 4, "refine_steps": 0}, {"longest_chain": 15, "refine_steps": 20}):
        lacking = {name for name, (field, least) in CatLPNConfig.metric_needs.items() if params[field] < least}
        assert scores(CatLPN, eval_examples=2, **params).keys() == CatLPNConfig.metrics.keys() - lacking


@pytest.mark.slow
def test_a_program_holds_for_16_steps_and_one_that_forgets_breaks_where_it_does():
    class Forgets(Program):
        """A 26th latent counts the steps, and from the tenth on they are dropped."""

        def encode(self, x, y):
            return tuple(torch.cat([part, torch.ones_like(part[:1])]) for part in super().encode(x, y))

        def logits(self, x, z):
            return super().logits(x, z[:25])

        def compose(self, z1, z2):
            moved = super().compose(z1[:25], z2[:25]).where(z1[25:] < 9, z1[:25])
            return torch.cat([moved, z1[25:] + z2[25:]])

        def __init__(self, config):
            super().__init__(config)
            self.z_id = torch.nn.Parameter(torch.cat([self.z_id, torch.zeros(1, 1)]))

    true, forgets = (scores(kind, longest_chain=16, eval_examples=600) for kind in (Program, Forgets))
    assert [true[f"test_transfer_acc_{k}"] for k in range(1, 17)] == [1] * 16
    assert forgets["test_transfer_acc_9"] == 1
    assert forgets["test_transfer_acc_10"] == pytest.approx(1 / 6, abs=0.05)  # the dropped step was the identity
    assert forgets["test_transfer_acc_16"] == pytest.approx(1 / 8, abs=0.05)  # a square has eight symmetries


def test_a_longer_chain_goes_on_from_the_shorter_one():
    short, middle, long = (
        CatLPN.data(CatLPNConfig(**CATLPN, longest_chain=k), CPU).held_out["test"] for k in (4, 7, 16)
    )
    assert torch.equal(short.x, long.x) and long.steps.shape == (200, 16)
    assert torch.equal(short.steps, long.steps[:, :4]) and torch.equal(middle.steps, long.steps[:, :7])
