import colorsys
import math

import numpy as np
import pytest
import torch
from matplotlib.path import Path
from packs import ATTRIBUTES, CPU
from pydantic import ValidationError
from scipy import ndimage, signal, stats

from catsweep.trainables.models.attributes import drawing
from catsweep.trainables.models.attributes.config import AttributesConfig
from catsweep.trainables.models.attributes.model import Attributes
from catsweep.trainables.models.attributes.scenes import sample_support
from catsweep.trainables.models.attributes.scores import errors_by_attribute
from catsweep.trainables.outputs import sort_outputs

SHARP = torch.rand(400, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 1, 0])


def sample(**params):
    return sample_support(AttributesConfig(**params), 6000, torch.Generator().manual_seed(0))


def images(latents):
    return drawing.draw(latents, 32) / 255


def errors(render):
    return {name: e.item() for name, e in errors_by_attribute(render, SHARP, drawing.draw(SHARP, 32)).items()}


@pytest.mark.parametrize("rotation", [0, 0.2, 0.5, 0.9])
def test_the_square_covers_what_its_polygon_does(rotation):
    angles = math.radians(90 * rotation) + np.arange(1, 9, 2) * math.pi / 4
    outline = Path(16 + 0.4 * 32 / math.sqrt(2) * np.stack([np.cos(angles), -np.sin(angles)], 1))
    fine = (np.stack(np.meshgrid(*[np.arange(320)] * 2), 2).reshape(-1, 2) + 0.5) / 10
    covered = outline.contains_points(fine).reshape(32, 10, 32, 10).mean((1, 3))
    np.testing.assert_allclose(drawing.square(torch.tensor([rotation]), 32)[0], covered, atol=0.08)


@pytest.mark.parametrize("blur", [0, 0.1, 1])
def test_a_scene_is_the_square_in_its_hue_under_a_gaussian_blur(blur):
    square = drawing.square(torch.tensor([0.3]), 32)[0].numpy()
    blurred = ndimage.gaussian_filter(square, 0.2 * 32 * blur, mode="constant", radius=31)
    expected = np.array(colorsys.hsv_to_rgb(0.05 + 0.9 * 0.4, 1, 1))[:, None, None] * blurred
    np.testing.assert_allclose(images(torch.tensor([[0.3, 0.4, blur]]))[0], expected, atol=1.5 / 255)


@pytest.mark.parametrize("size", [16, 64])
def test_the_strongest_blur_hides_the_rotation_and_a_weak_one_does_not(size):
    squares = drawing.square(torch.linspace(0, 1, 19), size)
    strong, weak = (
        drawing.convolve(squares, torch.ones(19, 3), drawing.gaussian(torch.full((19,), blur), size))
        for blur in (1.0, 0.2)
    )
    assert (strong.amax(0) - strong.amin(0)).max() < 1 / 255 and (weak.amax(0) - weak.amin(0)).max() > 0.25


def test_the_model_is_the_convolution_of_its_components_each_of_one_latent():
    torch.manual_seed(0)
    model, latents = Attributes(AttributesConfig(**ATTRIBUTES)).requires_grad_(False), torch.tensor([[0.1, 0.6, 0.9]])
    rotation, colour, blur = (torch.tensor([[value]]) for value in (-1.6, 0.4, 1.6))
    half = np.cumprod([1, *model.blur(blur)[0].sigmoid().numpy()])
    taps = np.concatenate([half[:0:-1], half])
    blurred = signal.convolve2d(model.shape(rotation)[:, 0, :, 0], np.outer(taps, taps) / taps.sum() ** 2, "same")
    np.testing.assert_allclose(model(latents)[0], model.colour(colour)[0, :, None, None].numpy() * blurred, atol=1e-6)


def test_the_orthogonal_support_shows_rotations_at_the_pinned_blur_alone():
    for blur in (1, 0.25):
        points = sample(support="orthogonal", pinned_blur=blur)
        free = points != torch.tensor([0, 0, blur])
        assert (free.sum(1) == 1).all() and free.float().mean(0).tolist() == pytest.approx([1 / 3] * 3, abs=0.02)
        assert all(stats.kstest(points[free[:, k], k], "uniform").pvalue > 0.001 for k in range(3))


def test_the_diagonal_has_its_width_and_every_value_of_each_attribute():
    points = sample(diagonal_delta=0.1)
    assert (points.amax(1) - points.amin(1)).max().item() == pytest.approx(0.1 * math.sqrt(2), abs=1e-3)
    assert points.amin(0).max() < 0.01 and points.amax(0).min() > 0.99


def test_a_wrong_rotation_is_no_error_of_colour():
    def turned(latents):
        return images(latents + torch.tensor([0.2, 0, 0]))

    found = errors(turned)
    assert found["mse_rotation"] == pytest.approx((turned(SHARP) - images(SHARP)).square().mean().item(), rel=0.01)
    assert found["mse_colour"] < 1e-3 * found["mse_rotation"]
    assert found["angle_error"] == pytest.approx(18, abs=0.2)


def test_a_wrong_colour_is_no_error_of_rotation():
    def tinted(latents):
        return images(latents).roll(1, 1)

    found = errors(tinted)
    assert found["mse_colour"] == pytest.approx((tinted(SHARP) - images(SHARP)).square().mean().item(), rel=0.01)
    assert found["mse_rotation"] < 1e-3 * found["mse_colour"] and found["angle_error"] < 0.15


def test_a_dim_or_partial_square_is_no_error_of_colour():
    dim, half = errors(lambda z: images(z) / 2), errors(lambda z: images(z) * (torch.arange(32) < 16))
    assert dim["mse_brightness"] == pytest.approx(images(SHARP).square().mean().item() / 4, rel=0.01)
    assert max(dim["mse_rotation"], dim["mse_colour"], half["mse_colour"]) < 1e-6 < 0.01 < half["mse_rotation"]


def test_a_model_that_never_turns_is_off_by_each_parts_distance_from_upright():
    found = errors(lambda latents: images(latents * torch.tensor([0, 1, 1])))
    assert [found[f"angle_error_part_{k}"] for k in (1, 2, 3, 4)] == pytest.approx([11.25, 33.75, 33.75, 11.25], abs=2)
    assert found["angle_error"] == pytest.approx(22.5, abs=2)
    assert np.isfinite(list(errors(lambda latents: 0 * images(latents)).values())).all()


def test_held_out_scenes_are_apart_and_every_declared_metric_is_reported():
    config = AttributesConfig(**ATTRIBUTES)
    data = Attributes.data(config, CPU)
    parts = [data.train, *(part for split in data.held_out.values() for part in split.values())]
    assert len(torch.cat([part["latents"] for part in parts]).unique(dim=0)) == 36 + 6 * 20
    assert not data.held_out["test"]["sharp"]["latents"][:, 2].any()
    assert sort_outputs(Attributes(config).evaluate(data, config)).metrics.keys() == AttributesConfig.metrics.keys()


@pytest.mark.parametrize("params", [{"pinned_blur": 0.5}, {"support": "orthogonal", "diagonal_delta": 0.2}])
def test_a_setting_of_another_support_is_refused(params):
    with pytest.raises(ValidationError, match="has no effect without support"):
        AttributesConfig(**params)
