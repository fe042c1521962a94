"""Pack sizes, threads and kernels on a CPU, none of which may change what a run learns."""

from dataclasses import replace

import pytest
import torch
from packs import CATLPN, CPU, RENDERER, Toy, ToyConfig, curve, members, plain_loop, train
from torch import nn

from catsweep.trainables import Data
from catsweep.trainables.engine.device import cpu_settings
from catsweep.trainables.engine.epochs import Epochs
from catsweep.trainables.engine.native.machine import has_bfloat16_products
from catsweep.trainables.engine.packed.pack import Pack
from catsweep.trainables.engine.speed import cost
from catsweep.trainables.events import Checkpointed, Notice
from catsweep.trainables.models.catlpn.model import CatLPN
from catsweep.trainables.models.renderer import fused
from catsweep.trainables.models.renderer import model as renderer


class Wide(Toy):
    """A million weights, so 16 MB with their gradients and moments."""

    def __init__(self, config):
        super().__init__(config)
        self.net = nn.Sequential(nn.Linear(3, 1000), nn.Linear(1000, 1000), nn.Tanh(), nn.Linear(1000, 1))


@pytest.fixture
def steps(monkeypatch):
    """The members and threads of each step of training."""
    seen, train_epoch = [], Epochs._train_epoch

    def spy(epochs, epoch):
        way, take_step = epochs.way, epochs.way.take_step
        with monkeypatch.context() as patch:
            patch.setattr(way, "take_step", lambda i: seen.append((way.size, torch.get_num_threads())) or take_step(i))
            return train_epoch(epochs, epoch)

    monkeypatch.setattr(Epochs, "_train_epoch", spy)
    return seen


def test_the_cost_of_a_small_network_is_what_its_shapes_say():
    class Plain(Toy):
        def loss(self, batch, numbers):
            return (batch["x"] @ self.net[0].weight.T).relu_().view(-1).sum()

    model = Plain(ToyConfig())
    batch = {"x": torch.ones(16, 3)}
    with cost.Tally() as tally:
        model.loss(batch, {})
    counted = tally.cost(model)
    assert counted.product_flops == 2 * 16 * 3 * 8
    assert counted.bytes == 4 * (4 * sum(p.numel() for p in model.parameters()) + 16 * 8 + 1)


def test_a_pack_too_large_for_the_cache_trains_in_even_parts_unless_the_model_sets_its_limit(steps):
    pack = members({"epochs": 1, "batch_size": 40}, *((seed, {}) for seed in range(9)))
    finished, events = train(Wide, pack)
    assert [size for size, _ in steps] == [4, 5]
    assert list(finished) == [member.run_id for member in pack]
    assert not any(isinstance(event, Notice) for event in events)

    class Insisting(Wide):
        class config_class(ToyConfig):
            def pack_limit(self, gpu):
                return 9

    whole, _ = train(Insisting, pack)
    assert steps[-1][0] == 9
    assert [curve(whole[run]) for run in whole] == [pytest.approx(curve(finished[run]), rel=1e-5) for run in whole]


def test_only_a_large_step_takes_spare_cores_and_a_resumed_one_keeps_its_threads(steps):
    train(Toy, members({}, (0, {}), (1, {})), cores=2)
    assert {threads for _, threads in steps} == {1}
    pack = members({"epochs": 2, "batch_size": 40}, *((seed, {}) for seed in range(5)))
    train(Wide, pack, cores=2)
    assert steps[-1] == (5, 2)
    whole, events = train(Wide, pack, checkpoint_seconds=0)
    states = [event.dump() for event in events if isinstance(event, Checkpointed)]
    resumed, _ = train(Wide, [replace(m, checkpoint=state) for m, state in zip(pack, states, strict=True)], cores=2)
    assert steps[-1] == (5, 1)
    assert resumed["3"].history == whole["3"].history


@pytest.mark.parametrize("shapes", [((8, 64, 64), (8, 64, 192)), ((500, 300), (300, 700)), ((4, 9, 44), (44, 130))])
def test_products_keep_float32s_precision_whichever_library_runs_them(shapes):
    a, b = (torch.randn(shape, generator=torch.Generator().manual_seed(0)) for shape in shapes)
    before = torch.get_num_threads(), torch.get_float32_matmul_precision()
    with cpu_settings(threads=1, onednn=True):
        product = a @ b
    exact = a.double() @ b.double()
    assert (product - exact).norm() < 1e-6 * exact.norm()  # bfloat16 would give 3e-3
    assert (torch.get_num_threads(), torch.get_float32_matmul_precision()) == before


@pytest.mark.slow
def test_a_pack_in_onednn_follows_the_plain_loop(monkeypatch):
    monkeypatch.setattr(cost, "ONEDNN_FLOPS", 0)
    pack = members(CATLPN, (0, {}), (1, {"lr": 1e-3}))
    assert curve(train(CatLPN, pack)[0]["1"]) == pytest.approx(plain_loop(CatLPN, pack[1])[0], rel=2e-4)


@pytest.mark.parametrize("count", [1, 2])
def test_the_fused_update_takes_parameters_of_any_layout_and_type(count):
    class Odd(Toy):
        def __init__(self, config):
            super().__init__(config)
            self.conv = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
            self.turned = nn.Parameter(torch.randn(5, 4, dtype=torch.float64).T)

        @staticmethod
        def data(config, device):
            return Data({"x": torch.randn(40, 3, 2, 2)})

        def loss(self, batch, numbers):
            return (self.conv(batch["x"]).flatten(1).double() @ self.turned - 1).square().mean().float()

        def evaluate(self, data, config):
            return {}

    pack = members({}, *((seed, {}) for seed in range(count)))
    assert curve(train(Odd, pack)[0]["0"]) == pytest.approx(plain_loop(Odd, pack[0])[0], rel=1e-4)


def test_a_batch_rendered_in_parts_has_the_whole_batchs_loss_and_gradients(monkeypatch):
    config = renderer.RendererConfig(**RENDERER)
    batch, results = renderer.Renderer.data(config, CPU).train, []
    for scenes in (36, 10):
        monkeypatch.setattr(fused, "NUMBERS_AT_ONCE", scenes * config.channels * 8**2)
        torch.manual_seed(0)
        model = renderer.Renderer(config)
        loss = model.loss(batch, {})
        torch.testing.assert_close(loss, (model(batch["latents"]) - batch["images"] / 255).square().mean())
        results.append([model(batch["latents"]), *torch.autograd.grad(loss, list(model.parameters()))])
    assert len(model.parts(batch["latents"])) == 4
    torch.testing.assert_close(*results)


def test_only_catlpn_itself_and_only_when_asked_rounds_its_products_in_place_of_autocast(monkeypatch):
    class Subclass(CatLPN):
        pass

    def trained(model, **params):
        casts.clear()
        run = train(model, members(CATLPN | {"epochs": 2} | params, (0, {}), (1, {})))[0]["1"]
        return run.provenance["precision"], casts[-1], curve(run)

    casts = []
    monkeypatch.setattr(
        Pack, "take_step", lambda pack, i, step=Pack.take_step: casts.append(pack.step.bfloat16) or step(pack, i)
    )
    default, asked = trained(CatLPN), trained(CatLPN, precision="bfloat16")
    assert default[:2] == ("float32", False)
    assert asked[:2] == ("bfloat16", not has_bfloat16_products())
    assert asked[2] != default[2] and asked[2] == pytest.approx(default[2], rel=0.02)
    assert trained(Subclass, precision="bfloat16")[:2] == ("bfloat16", True)
