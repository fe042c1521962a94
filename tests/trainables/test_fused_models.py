"""The forms that train equal the forms that read like the papers, in values and in gradients."""

import pytest
import torch
from packs import CATLPN, CPU, RENDERER

from catsweep.trainables.models.catlpn import fused, losses
from catsweep.trainables.models.catlpn.config import CatLPNConfig
from catsweep.trainables.models.catlpn.model import CatLPN
from catsweep.trainables.models.renderer.config import RendererConfig
from catsweep.trainables.models.renderer.decoder import Decoder
from catsweep.trainables.models.renderer.fused import FusedDecoder
from catsweep.trainables.models.renderer.model import Renderer
from catsweep.trainables.models.renderer.slots import SlotModel


def with_gradients(value, inputs):
    return [value, *torch.autograd.grad(value, inputs, retain_graph=True, materialize_grads=True)]


def assert_same(found, expected, rel=1e-4):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() <= rel * theirs.norm()


@pytest.mark.parametrize("architecture", ["mlp", "attention"])
@pytest.mark.parametrize(
    "options",
    [
        {"composer": False},
        *({"closure_steps": steps, "closure_gradient": way} for steps in (2, 3, 4, 6) for way in ("flow", "stop")),
    ],
    ids=str,
)
def test_each_fused_term_of_catlpn_equals_its_equation(architecture, options):
    torch.manual_seed(0)
    config = CatLPNConfig(**CATLPN | {"train_examples": 7}, architecture=architecture, **options)
    model = CatLPN(config)
    for parameter in model.parameters():
        parameter.data.normal_(std=0.25)
    x, y = map(model.one_hot, CatLPN.data(config, CPU).train.values())
    z1 = torch.randn(8, 7, requires_grad=True)
    found, expected = fused.batch_terms(model, x, y, z1), losses.batch_terms(model, x, y, z1)
    assert found.keys() == expected.keys() and len(expected) == (4 if config.composer else 1)
    inputs = [z1, *model.parameters()]
    for name, term in expected.items():
        assert term > 0
        assert_same(with_gradients(found[name], inputs), with_gradients(term, inputs))


@pytest.mark.parametrize("size", [8, 16, 64])
def test_the_fused_decoder_equals_interpolation_and_convolution(size):
    torch.manual_seed(0)
    plain, fast = Decoder(5, 24, 6, 3, size), FusedDecoder(5, 24, 6, 3, size)
    fast.load_state_dict(plain.state_dict())
    latents, direction = (4 * torch.randn(7, 5)).requires_grad_(), torch.randn(7, 3, size, size)
    found, expected = (
        [image, *torch.autograd.grad(image, [latents, *decoder.parameters()], direction)]
        for decoder, image in ((fast, fast(latents).permute(3, 1, 0, 2)), (plain, plain(latents)))
    )
    assert_same(found, expected, rel=1e-5)


class PlainRenderer(SlotModel):
    evaluate = None


@pytest.mark.parametrize("form", ["compositional", "monolithic", "rgba"])
@pytest.mark.parametrize(("sprites", "size"), [(1, 8), (2, 16), (3, 32)])
def test_the_renderer_equals_the_plain_model_of_slots(form, sprites, size):
    torch.manual_seed(1)
    config = RendererConfig(**RENDERER | {"image_size": size}, model=form, sprites=sprites)
    batch = {"latents": 2 * torch.randn(6, sprites, 5), "images": torch.randint(256, (6, 3, size, size))}
    results = []
    for build in (lambda: Renderer(config), lambda: PlainRenderer(config, sprites, 5, size)):
        torch.manual_seed(0)
        model = build()
        for parameter in model.parameters():
            parameter.data *= 3  # so that some α are clipped, and some not
        results.append([model(batch["latents"]), *with_gradients(model.loss(batch, {}), list(model.parameters()))])
    assert all(result.any() for result in results[1])
    assert_same(*results)
