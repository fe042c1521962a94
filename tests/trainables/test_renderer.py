import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from packs import CPU, RENDERER
from scipy import stats
from torch.nn import functional

from catsweep.trainables.models.renderer import sprites
from catsweep.trainables.models.renderer.config import RendererConfig
from catsweep.trainables.models.renderer.decoder import Decoder
from catsweep.trainables.models.renderer.model import Renderer
from catsweep.trainables.models.renderer.scenes import images
from catsweep.trainables.models.renderer.scores import score
from catsweep.trainables.models.renderer.supports import sample_support
from catsweep.trainables.outputs import sort_outputs

REFERENCE = np.load(Path(__file__).parents[1] / "data" / "sprite_reference.npz")


def sample(support, scenes=20_000, delta=0.1):
    geometry = RendererConfig(support=support, diagonal_delta=delta).geometry()
    return sample_support(geometry, scenes, torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param(
            "cuda", marks=[pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
        ),
    ],
)
def test_sprites_equal_spriteworlds_pixel_for_pixel(device):
    raw = sprites.raw_latents(torch.from_numpy(REFERENCE["latents_unit"]))
    np.testing.assert_array_equal(raw, REFERENCE["latents_raw"])
    raw = raw.to(device)
    np.testing.assert_array_equal(sprites.occlude(raw).permute(0, 2, 3, 1).cpu(), REFERENCE["scene"])
    alone = sprites.occlude(raw.view(128, 1, 5)).permute(0, 2, 3, 1).cpu()
    np.testing.assert_array_equal(alone, REFERENCE["sprites"].reshape(128, 64, 64, 3))


def exact_mask(x, y, shape, size):
    """The drawing rule, one line at a time, in exact fractions."""
    n, first = [(3, math.pi / 2), (4, math.pi / 4), (30, 0)][int(shape)]
    radius = size / math.sqrt(n / 2 * math.sin(2 * math.pi / n))
    angles = [first + 2 * math.pi * i / n for i in range(n)]
    points = [(int(64 * (x + radius * math.cos(a))), int(64 * (y + radius * math.sin(a)))) for a in angles]
    mask = np.zeros((64, 64), bool)
    for j in range(64):
        xs = [Fraction(px) for px, py in points if py == j]
        for (x0, y0), (x1, y1) in zip(points, points[1:] + points[:1], strict=True):
            if min(y0, y1) < j < max(y0, y1):
                xs.append(x0 + Fraction((j - y0) * (x1 - x0), y1 - y0))
        if xs:
            start, end = math.floor(min(xs) + Fraction(1, 2)), math.ceil(max(xs) - Fraction(1, 2))
            mask[63 - j, max(start, 0) : max(end + 1, 0)] = True
    return mask


def test_sprites_follow_the_drawing_rule_across_the_space_and_at_its_corners():
    corners = torch.cartesian_prod(*[torch.tensor([0, 0.5, 1])] * 4, torch.tensor([0.0]))
    raw = sprites.raw_latents(torch.cat([corners, sample("random", 300).flatten(0, 1)]))
    np.testing.assert_array_equal(sprites.masks(raw), [exact_mask(*latents[:4]) for latents in raw.tolist()])


def test_smaller_images_are_averaged_down():
    expected = REFERENCE["scene"].reshape(64, 16, 4, 16, 4, 3).mean((2, 4)).transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(images(torch.from_numpy(REFERENCE["latents_raw"]), 16), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("support", "delta", "variance"),
    [
        ("random", 0, 0.0251),
        ("orthogonal", 0, 0.0160),
        ("orthogonal_normal", 0, 0.0160),
        ("orthogonal_broad", 0, 0.0159),
        ("orthogonal_gap", 0, 0.0160),
        ("diagonal", 0.05, 0.0166),
        ("diagonal", 0.1, 0.0191),
        ("diagonal", 0.2, 0.0223),
    ],
)
def test_each_support_has_the_pixel_variance_of_the_authors_data(support, delta, variance):
    sums, squares = torch.zeros(2, 3, 64, 64, dtype=torch.float64)
    for part in sprites.raw_latents(sample(support, 10_000, delta)).split(200):  # all at once would take seconds
        pixels = images(part, 64).float()
        sums += pixels.sum(0)
        squares += pixels.square_().sum(0)
    variances = (squares / 10_000 - (sums / 10_000).square()) / 255**2
    assert variances.mean().item() == pytest.approx(variance, abs=3e-4)


def pinned(points, sprite, c):
    return (points[:, sprite] == torch.tensor([c, c, c, 0, c])).all(1)


@pytest.mark.parametrize(
    ("support", "shares"),
    [
        ("orthogonal", {(1, 1.0): 1 / 3, (0, 0.0): 1 / 3, (0, 0.5): 1 / 3}),
        ("orthogonal_normal", {(1, 1.0): 1 / 3, (0, 0.0): 1 / 3, (0, 0.5): 1 / 3}),
        ("orthogonal_broad", {(1, 1.0): 1 / 4, (1, 0.7): 1 / 4, (0, 0.0): 1 / 4, (0, 0.3): 1 / 4}),
        ("orthogonal_gap", {(1, 1.0): 3 / 13, (0, 0.0): 5 / 13, (0, 0.5): 5 / 13}),
    ],
)
def test_the_planes_have_their_pins_and_shares(support, shares):
    points = sample(support)
    on = torch.stack([pinned(points, *plane) for plane in shares])
    assert (on.sum(0) == 1).all()
    assert on.float().mean(1).tolist() == pytest.approx(list(shares.values()), abs=0.012)


def test_free_latents_have_their_distributions():
    def free(support):
        points = sample(support, 100_000)
        return points[pinned(points, 1, 1.0), 0].numpy()

    truncated = stats.truncnorm(-0.5, 0.5, loc=0.5).cdf
    assert stats.kstest(free("orthogonal").ravel(), "uniform").pvalue > 0.01
    assert stats.kstest(free("orthogonal_normal").ravel(), truncated).pvalue > 0.01
    assert stats.kstest(free("orthogonal_normal").ravel(), "uniform").pvalue < 0.001
    x = np.sort(free("orthogonal_gap")[:, 0])
    widest = np.diff(x).argmax()
    assert x[widest : widest + 2] == pytest.approx([0.05, 0.45], abs=1e-3)


def test_the_diagonal_has_its_width_in_every_latent():
    points = sample("diagonal", delta=0.2)
    distance = (points[:, 0] - points[:, 1]).abs() / math.sqrt(2)
    assert distance.amax(0).tolist() == pytest.approx([0.2] * 5, abs=1e-3)
    assert 0 < points.min() < points.max() < 1


@pytest.mark.parametrize(("model", "count"), [("compositional", 554_950), ("monolithic", 587_779), ("rgba", 277_604)])
def test_parameter_counts(model, count):
    assert sum(p.numel() for p in Renderer(RendererConfig(model=model)).parameters()) == count


def plain_decoder(decoder, latents):
    x = latents
    for layer in decoder.dense:
        x = functional.elu(layer(x))
    x = x.view(len(x), -1, 4, 4)
    for stage in decoder.stages:
        x = functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
        x = functional.conv2d(functional.pad(x, (0, 1, 0, 1)), stage.weight, stage.bias)
        x = x if stage is decoder.stages[-1] else functional.elu(x)
    return x


def test_the_decoder_is_the_stated_one():
    decoder, latents = Decoder(5, 24, 6, 3, 16), torch.randn(7, 5)
    torch.testing.assert_close(decoder(latents), plain_decoder(decoder, latents))
    assert decoder(latents).shape == (7, 3, 16, 16)


def test_a_stage_starts_as_pytorchs_convolution_does():
    stage = Decoder(5, 8, 64, 3, 16).stages[0]
    assert stage.weight.abs().max().item() == pytest.approx(1 / math.sqrt(4 * 64), rel=1e-2)


@pytest.mark.parametrize("form", ["compositional", "rgba"])
def test_the_two_sprites_are_composed_as_stated(form):
    torch.manual_seed(0)
    model, latents = Renderer(RendererConfig(**RENDERER, model=form)), torch.randn(6, 2, 5)
    for parameter in model.parameters():
        parameter.data *= 3
    first, second = (plain_decoder(model.decoders[-i], latents[:, i]).detach().numpy() for i in (0, 1))
    if form == "rgba":
        a1, a2 = (np.clip(image[:, 3:], 0, 1) for image in (first, second))
        expected = a1 * first[:, :3] + (1 - a1) * a2 * second[:, :3]
        assert 0 < (a1 == 0).mean() < 1
    else:
        gate = 1 / (1 + np.exp(-(first[:, 0] + first[:, 1] + first[:, 2])))[:, None]
        expected = gate * first + (1 - gate) * second
    np.testing.assert_allclose(model(latents).detach(), expected, atol=1e-4)


def test_scores_equal_their_definitions():
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (2500, 3, 2, 2), dtype=np.uint8)
    pixels[:1000, 0] = 7
    target = pixels / 255
    predicted = target + rng.normal(0, 0.2, target.shape)

    def r2(truth, guess):
        return 1 - ((truth - guess) ** 2).sum() / ((truth - truth.mean(0)) ** 2).sum()

    batches = [r2(target[:1000, 1:], predicted[:1000, 1:])]
    batches += [r2(target[part], predicted[part]) for part in (slice(1000, 2000), slice(2000, None))]
    found = score(lambda rows: torch.from_numpy(predicted)[rows], torch.arange(2500), torch.from_numpy(pixels))
    expected = [
        r2(target, predicted),
        np.mean(batches),
        r2(target, predicted.clip(0, 1)),
        np.mean((target - predicted) ** 2),
    ]
    assert [value.item() for value in found] == pytest.approx(expected, rel=1e-9)


def test_held_out_scenes_are_apart_and_every_declared_metric_is_reported():
    config = RendererConfig(**RENDERER)
    data = Renderer.data(config, CPU)
    parts = [data.train, *(part for split in data.held_out.scenes.values() for part in split.values())]
    assert len(torch.cat([part["latents"] for part in parts]).unique(dim=0)) == 36 + 4 * 20
    assert sort_outputs(Renderer(config).evaluate(data, config)).metrics.keys() == RendererConfig.metrics.keys()


def test_the_stored_pictures_are_of_the_model_and_the_true_scenes():
    class Hides(Renderer):
        """It draws the true scene with the front sprite's x at its least."""

        def forward(self, latents):
            moved = latents.clone()
            moved[:, 0, 0] = 0.1
            return images(moved, 16) / 255

    config = RendererConfig(**RENDERER | {"inputs": "raw", "support": "orthogonal_gap", "eval_scenes": 600})
    data = Renderer.data(config, CPU)
    arrays = sort_outputs(Hides(config).evaluate(data, config)).arrays

    errors, grid = arrays["error_map"], data.held_out.grid["latents"].view(17, 17, 2, 2, 5)
    assert errors.shape == (17, 17) and errors[0].max() < 1e-12 < errors[4:].min()
    assert grid[5, 9, :, :, 0].tolist() == [pytest.approx([0.1 + 0.8 * 5 / 16, 0.1 + 0.8 * 9 / 16])] * 2
    wrong = images(grid[5, 9], 16) / 255 - images(grid[0, 9], 16) / 255
    assert errors[5, 9] == pytest.approx(wrong.square().mean().item(), rel=1e-4)

    x = arrays["support"][:, 0, 0]
    assert arrays["support"].shape == (36, 2, 5) and not ((x > 0.051) & (x < 0.449)).any()
    anywhere = data.held_out.scenes["test"]["all"]
    assert arrays["scene_is_id"].tolist() == [True] * 3 + [False] * 5
    assert np.abs(arrays["scenes"][3] - anywhere["images"][0].permute(1, 2, 0).numpy()).max() <= 0.5
    drawn = Hides(config)(anywhere["latents"][:1])[0].permute(1, 2, 0).numpy() * 255
    assert np.abs(arrays["reconstructions"][3] - drawn).max() <= 0.501
