"""The renderer with other numbers of sprites than two."""

import itertools
import math

import numpy as np
import pytest
import torch
from packs import CPU, RENDERER
from scipy import optimize, stats

from catsweep.trainables.models.renderer import boxes, checks
from catsweep.trainables.models.renderer.config import RendererConfig
from catsweep.trainables.models.renderer.model import Renderer
from catsweep.trainables.models.renderer.sprites import masks, occlude, raw_latents
from catsweep.trainables.models.renderer.supports import sample_support
from catsweep.trainables.outputs import sort_outputs

DIAGONAL = {"support": "diagonal"}


def geometry(**params):
    return RendererConfig(**params).geometry()


def sample(count=20_000, **params):
    return sample_support(geometry(**params), count, torch.Generator().manual_seed(0))


def hidden(sprites, **params):
    return checks.hidden_shares(geometry(sprites=sprites, **params), checks.uniform_probes(256, sprites))


def test_each_pixel_is_that_of_the_first_sprite_that_covers_it():
    raw = raw_latents(sample(20, sprites=4, **DIAGONAL))
    alone = occlude(raw.view(80, 1, 5)).view(20, 4, 3, 64, 64).numpy()
    first = alone.any(2, keepdims=True).argmax(1)[:, None]
    np.testing.assert_array_equal(occlude(raw), np.take_along_axis(alone, first, 1)[:, 0])
    assert set(first.ravel()) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("params", "planes"),
    [
        ({}, [(None, 1, 1), (0, None, 1), (0.5, None, 0.5), (0, 0, None), (0.5, 0.5, None)]),
        ({"planes": 2}, [(None, 1, 1), (0, None, 1)]),
        (
            {"planes": 4, "plane_position": 0.2},
            [(None, 0.8, 0.8), (0.2, None, 0.8), (0.2, 0.2, None), (0.6, 0.6, None)],
        ),
    ],
)
def test_each_plane_leaves_one_of_three_sprites_free(params, planes):
    points = sample(sprites=3, **params)
    on = []
    for pins in planes:
        offsets = [points[:, k] - torch.tensor([c, c, c, 0, c]) for k, c in enumerate(pins) if c is not None]
        on.append(torch.cat(offsets, 1).abs().amax(1) < 1e-6)
        assert stats.kstest(points[on[-1], pins.index(None)].ravel(), "uniform").pvalue > 0.001
    assert (sum(on) == 1).all()
    assert [own.float().mean() for own in on] == pytest.approx([1 / len(planes)] * len(planes), abs=0.012)


@pytest.mark.parametrize(("sprites", "delta"), [(3, 0.2), (4, 0.4), (3, 1)])
def test_the_diagonal_is_uniform_where_every_pair_is_within_delta(sprites, delta):
    uniform = np.random.default_rng(0).random((100_000, sprites))
    expected = uniform[np.ptp(uniform, axis=1) <= delta * math.sqrt(2)]
    found = sample(4000, sprites=sprites, diagonal_delta=delta, **DIAGONAL).mT.flatten(0, 1).numpy()
    for statistic in (lambda u: u[:, 0], lambda u: u[:, -1] - u[:, 1], lambda u: np.ptp(u, axis=1), lambda u: u.sum(1)):
        assert stats.ks_2samp(statistic(found), statistic(expected)).pvalue > 0.001


def test_distances_to_a_diagonal_of_four_with_a_gap_equal_a_solvers():
    pairs = [np.kron(np.eye(4)[a] - np.eye(4)[b], np.eye(5)) for a, b in itertools.combinations(range(4), 2)]

    def solved(probe, x_range):
        offsets = optimize.LinearConstraint(np.vstack(pairs) / math.sqrt(2), -0.1, 0.1)
        options = {"bounds": [x_range] + [(0, 1)] * 19, "constraints": offsets, "tol": 1e-12}
        return math.sqrt(optimize.minimize(lambda u: ((u - probe) ** 2).sum(), probe, **options).fun)

    probes = checks.uniform_probes(32, 4)
    expected = [min(solved(p, (0, 0.05)), solved(p, (0.45, 1))) for p in probes.flatten(1).double().numpy()]
    found = boxes.distance_to_support(geometry(sprites=4, gap=True, **DIAGONAL), probes)
    assert found.tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("sprites", [1, 3, 7])
@pytest.mark.parametrize("support", ["random", "orthogonal_broad", "orthogonal_normal", "orthogonal_gap", "diagonal"])
def test_every_support_holds_its_own_scenes(sprites, support):
    points = sample(300, sprites=sprites, support=support)
    assert points.shape == (300, sprites, 5) and 0 <= points.min() <= points.max() <= 1
    assert boxes.distance_to_support(geometry(sprites=sprites, support=support), points).max() < 1e-6


def test_the_checks_see_a_sprite_that_is_never_free_in_any_slot():
    probes = checks.uniform_probes(512, 4)
    whole, short = (checks.hole_radius(sample(6000, sprites=4, planes=count), probes) for count in (7, 3))
    assert whole < 0.35 and short > 0.95
    assert hidden(4) == hidden(4, support="random") == hidden(1) == (0, 0)
    assert hidden(4, planes=1) == (1, 1)
    assert hidden(3, planes=2)[0] == pytest.approx(0.5, abs=0.04)


def test_a_sprite_with_one_plane_is_hidden_under_the_pin_in_front_of_it():
    own = masks(raw_latents(checks.uniform_probes(256, 3)[:, 1:].flatten(0, 1))).view(256, 2, 64, 64)
    covered = own[:, 0] & masks(raw_latents(torch.tensor([[0.3, 0.3, 0.3, 0, 0.3]])))  # the third has two planes
    expected = covered.flatten(1).any(1).sum().item() / 512, (covered.sum() / own.sum()).item()
    assert hidden(3, planes=4, plane_position=0.3) == pytest.approx(expected) and min(expected) > 0


def test_a_pixel_stays_hidden_if_any_one_sprite_in_front_cannot_leave_it():
    """The third sprite is in its slab, as is the second. The first is free, and uncovers everything."""
    params = {"planes": 1, "plane_thickness": 0.02, "plane_position": 0.5}
    scenes = sample(50, sprites=3, **params)
    second, both = (checks.hidden_shares(geometry(sprites=k, **params), scenes[:, :k])[0] for k in (2, 3))
    assert (second, both) == (0, 0.5)


@pytest.mark.parametrize("form", ["compositional", "rgba"])
def test_four_sprites_are_composed_from_the_back(form):
    torch.manual_seed(0)
    model, latents = Renderer(RendererConfig(**RENDERER, sprites=4, model=form)), torch.randn(6, 4, 5)
    for parameter in model.parameters():
        parameter.data *= 3
    layers = [model.decoders[k % len(model.decoders)](latents[:, k]).permute(3, 1, 0, 2) for k in range(4)]
    expected = 0 if form == "rgba" else layers.pop()
    for layer in reversed(layers):
        gate = layer[:, 3:].clamp(0, 1) if form == "rgba" else layer.sum(1, keepdim=True).sigmoid()
        expected = gate * layer[:, :3] + (1 - gate) * expected
    torch.testing.assert_close(model(latents), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("sprites", [1, 3, 4, 8])
def test_the_monolithic_model_keeps_up_in_parameters(sprites):
    with torch.device("meta"):
        models = [Renderer(RendererConfig(sprites=sprites, model=form)) for form in ("monolithic", "compositional")]
    monolithic, compositional = (sum(p.numel() for p in model.parameters()) for model in models)
    assert compositional == sprites * 554_950 // 2
    assert 1 < monolithic / compositional < 1.1


@pytest.mark.parametrize("sprites", [1, 3])
def test_every_metric_is_reported_and_one_sprite_has_no_error_map(sprites):
    config = RendererConfig(**RENDERER, sprites=sprites)
    found = sort_outputs(Renderer(config).evaluate(Renderer.data(config, CPU), config))
    assert found.metrics.keys() == RendererConfig.metrics.keys() and np.isfinite(list(found.metrics.values())).all()
    assert found.arrays["support"].shape == (36, sprites, 5) and ("error_map" in found.arrays) == (sprites > 1)
