"""The geometry of the renderer's supports, and what is measured of it."""

import gc
import itertools
import math
import weakref

import numpy as np
import pytest
import torch
from packs import CPU, RENDERER, curve, members, train
from pydantic import ValidationError
from scipy import optimize, stats
from scipy.spatial.distance import cdist

from catsweep.trainables.config import Config, SelectsData, marked, neutral_values
from catsweep.trainables.models.renderer import boxes, checks, scenes
from catsweep.trainables.models.renderer.config import RendererConfig
from catsweep.trainables.models.renderer.model import Renderer
from catsweep.trainables.models.renderer.sprites import masks, raw_latents
from catsweep.trainables.models.renderer.supports import sample_support

PROBES = checks.uniform_probes(checks.PROBES, 2)
DISTANCE = 0.4  # as documented
DIAGONAL = {"support": "diagonal"}


def geometry(**params):
    return RendererConfig(**params).geometry()


def sample(count=20_000, **params):
    return sample_support(geometry(**params), count, torch.Generator().manual_seed(0))


def data(**params):
    return Renderer.data(RendererConfig(**RENDERER | params), CPU)


def measured(count=500, **params):
    return checks.check_support(geometry(**params), sample(count, **params))


def coverage(**params):
    return checks.coverages(geometry(**params), sample(1, **params), PROBES)[0]


def hidden(**params):
    return checks.hidden_shares(geometry(**params), PROBES[: checks.DRAWN_PROBES])


@pytest.mark.parametrize(
    ("support", "total"),
    [
        ("random", 500.9248),
        ("orthogonal", 451.5475),
        ("orthogonal_normal", 437.2559),
        ("orthogonal_broad", 434.0329),
        ("orthogonal_gap", 410.9008),
        ("diagonal", 492.4757),
    ],
)
def test_a_named_support_keeps_the_draws_of_stored_runs(support, total):
    assert sample(100, support=support).double().sum().item() == pytest.approx(total, abs=1e-3)


def test_the_geometry_is_neutral_at_its_defaults_and_may_differ_in_a_pack():
    neutral = neutral_values(RendererConfig)
    assert neutral == {name: getattr(RendererConfig(), name) for name in neutral}
    own = neutral.keys() - Config.model_fields.keys() - {"sprites"}
    assert set(marked(RendererConfig, SelectsData)) == {"support", "diagonal_delta", "data_seed", *own}


@pytest.mark.parametrize(
    ("support", "params"),
    [
        ("orthogonal", {"planes": 3, "plane_spacing": 0.5}),
        ("orthogonal_normal", {"latent_std": 1}),
        ("orthogonal_broad", {"planes": 4, "plane_spacing": 0.3}),
        ("orthogonal_gap", {"gap": True}),
    ],
)
def test_the_named_planes_are_points_of_the_space(support, params):
    assert torch.equal(sample(500, support=support), sample(500, **params))


@pytest.mark.parametrize(
    ("params", "front", "back"),
    [
        ({"planes": 1}, [], [1]),
        ({"planes": 2, "plane_position": 1}, [1], [0]),
        ({"planes": 5, "plane_position": 0.1}, [0.1, 0.4, 0.7], [0.9, 0.6]),
        ({"planes": 7, "plane_position": 0.1, "plane_spacing": 0.3}, [0.1, 0.4, 0.7, 1], [0.9, 0.6, 0.3]),
        ({"support": "orthogonal_broad", "planes": 5}, [0, 0.3, 0.6], [1, 0.7]),
    ],
)
def test_planes_have_their_pins_and_equal_shares(params, front, back):
    points = sample(**params)
    pins = [(0, c) for c in front] + [(1, c) for c in back]
    on = torch.stack([(points[:, k] - torch.tensor([c, c, c, 0, c])).abs().amax(1) < 1e-6 for k, c in pins])
    assert (on.sum(0) == 1).all()
    assert on.float().mean(1).tolist() == pytest.approx([1 / len(pins)] * len(pins), abs=0.012)


def test_a_thick_plane_is_uniform_across_its_thickness():
    points = sample(planes=1, plane_position=0.5, plane_thickness=0.2)
    for latent, start in enumerate([0.4, 0.4, 0.4, 0, 0.4]):
        assert stats.kstest(points[:, 1, latent], stats.uniform(start, 0.2).cdf).pvalue > 0.001
    assert torch.equal(sample(plane_thickness=1), sample(support="random"))


@pytest.mark.parametrize("params", [{"support": "random"}, DIAGONAL, {}, {"planes": 6, "plane_thickness": 0.3}])
def test_every_support_takes_a_gap_in_the_first_sprites_x_alone(params):
    points = sample(gap=True, gap_position=0.7, gap_width=0.2, **params)
    x = np.sort(points[:, 0, 0])
    widest = np.diff(x).argmax()
    assert x[widest : widest + 2] == pytest.approx([0.6, 0.8], abs=2e-3)
    assert ((points.flatten(1)[:, 1:] - 0.7).abs() < 0.05).any(0).all()


def test_a_gap_off_the_edge_may_swallow_every_pin_of_the_first_sprite():
    params = {"gap": True, "gap_position": 0.1, "gap_width": 0.8}
    points = sample(**params)
    assert (points[:, 1] == torch.tensor([1, 1, 1, 0, 1])).all()
    assert stats.kstest(points[:, 0, 0], stats.uniform(0.5, 0.5).cdf).pvalue > 0.001
    assert hidden(**params) == (1, 1)


def test_latent_std_shapes_free_latents_and_the_place_along_the_diagonal():
    truncated = stats.truncnorm(-2.5, 2.5, loc=0.5, scale=0.2).cdf
    assert stats.kstest(sample(support="random", latent_std=0.2).ravel(), truncated).pvalue > 0.001
    assert stats.kstest(sample(planes=1, latent_std=0.2)[:, 0].ravel(), truncated).pvalue > 0.001
    assert stats.kstest(sample(**DIAGONAL, diagonal_delta=0, latent_std=0.2)[:, 0].ravel(), truncated).pvalue > 0.001


def test_density_repeats_some_scenes_evenly_and_leaves_the_held_out_ones():
    full, sparse = data(), data(density=0.25)
    for name, tensor in full.train.items():
        assert torch.equal(sparse.train[name], torch.cat([tensor[:9]] * 4))
    assert torch.equal(*(part.held_out.scenes["val"]["id"]["latents"] for part in (full, sparse)))
    assert sparse.held_out.checks["coverage"] == full.held_out.checks["coverage"]
    assert sparse.held_out.checks["scene_coverage"] < full.held_out.checks["scene_coverage"]
    assert len(data(density=1e-9).train["latents"].unique(dim=0)) == 1


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"planes": 7, "plane_spacing": 0.4}, r"pinned at 1.2, outside \[0, 1\]"),
        ({"support": "orthogonal_broad", "plane_position": 0.8}, "pinned at 1.1"),
        ({"plane_position": 1}, "coincide"),
        ({"gap": True, "gap_position": 0.5, "latent_std": 0.1}, "the gap leaves 4.5%"),
        (DIAGONAL | {"planes": 3}, "planes has no effect with support: diagonal"),
        ({"support": "random", "plane_thickness": 0.1}, "plane_thickness has no effect"),
        ({"planes": 2, "plane_spacing": 0.1}, "fewer than 3 planes"),
        ({"gap_width": 0.1}, "gap_width has no effect without gap: true"),
        ({"gap_position": 0.1}, "gap_position has no effect"),
        ({"support": "orthogonal_gap", "gap": True}, "always has one"),
        ({"planes": 33}, "at most 32"),
        ({"sprites": 4, "planes": 4, "plane_spacing": 0.1}, "fewer than 5 planes"),
        ({"sprites": 1, "plane_thickness": 0.1}, "no effect with one sprite"),
    ],
)
def test_impossible_and_idle_settings_are_refused(params, message):
    with pytest.raises(ValidationError, match=message):
        RendererConfig(**params)


@pytest.mark.parametrize(
    "shape",
    [
        {"support": "random"},
        DIAGONAL | {"diagonal_delta": 0},
        DIAGONAL | {"diagonal_delta": 1},
        {"planes": 1},
        {"planes": 32, "plane_position": 0.99},
        {"plane_thickness": 1},
    ],
)
def test_at_the_bounds_a_config_is_refused_or_can_be_drawn(shape):
    drawn = 0
    for position, width, std in itertools.product([0, 0.5, 0.94, 1], [1e-12, 0.19, 0.9], [None, 0.05, 1]):
        params = shape | {"gap": True, "gap_position": position, "gap_width": width, "latent_std": std}
        try:
            points = sample(50, **params)
        except ValidationError:
            continue
        drawn += 1
        assert 0 <= points.min() <= points.max() <= 1
        assert boxes.distance_to_support(geometry(**params), points).max() < 1e-6
    assert drawn > 30
    assert all(0 <= value <= 1 for name, value in measured(1, **params).items() if name != "hole_ratio")


def test_coverage_of_thin_planes_is_the_volume_of_their_balls():
    ball = 8 * math.pi**2 / 15 * DISTANCE**5
    # The cube keeps 1/32 of a ball around a corner, and half of one around the middle of a face.
    assert coverage(planes=1) == pytest.approx(ball / 32, rel=0.1)
    assert coverage(planes=1, plane_position=0.5) == pytest.approx(ball / 2, rel=0.03)
    assert coverage() == pytest.approx(1 - (1 - ball / 32) * (1 - ball / 32 - ball / 2), rel=0.03)
    assert coverage(support="random") == 1
    assert coverage(support="random", gap=True, gap_position=0.1, gap_width=0.9) == pytest.approx(0.85, abs=1e-3)


def test_distances_to_a_diagonal_with_a_gap_equal_a_solvers():
    def solved(probe, x_range):
        offsets = optimize.LinearConstraint(np.hstack([np.eye(5), -np.eye(5)]) / math.sqrt(2), -0.1, 0.1)
        options = {"bounds": [x_range] + [(0, 1)] * 9, "constraints": offsets, "tol": 1e-12}
        return math.sqrt(optimize.minimize(lambda u: ((u - probe) ** 2).sum(), probe, **options).fun)

    probes = PROBES[:40]
    expected = [min(solved(p, (0, 0.05)), solved(p, (0.45, 1))) for p in probes.flatten(1).double().numpy()]
    assert boxes.distance_to_support(geometry(**DIAGONAL, gap=True), probes).tolist() == pytest.approx(
        expected, abs=1e-4
    )


def test_distances_to_thick_planes_with_a_gap_equal_those_to_the_box_around_the_scenes():
    params = {"planes": 1, "plane_position": 0.3, "plane_thickness": 0.4, "gap": True, "gap_position": 0.9}
    points, probes = sample(**params).flatten(1), PROBES[:500].flatten(1)
    expected = (probes - probes.clamp(points.amin(0), points.amax(0))).norm(dim=1)
    np.testing.assert_allclose(boxes.distance_to_support(geometry(**params), PROBES[:500]), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("base", "name", "values"),
    [
        ({}, "planes", [1, 2, 3, 4, 6, 8]),
        ({}, "plane_thickness", [0, 0.01, 0.05, 0.2, 0.5]),
        (DIAGONAL, "diagonal_delta", [0, 0.01, 0.05, 0.1, 0.2, 0.3]),
        (DIAGONAL | {"gap": True}, "gap_width", [0.9, 0.6, 0.3, 0.1]),
    ],
)
def test_coverage_grows_with_the_support(base, name, values):
    found = [0, *(coverage(**base | {name: value}) for value in values), 1]
    assert (np.diff(found) > 0).all()


@pytest.mark.parametrize("params", [{"plane_thickness": 0.2}, DIAGONAL | {"gap": True}])
def test_distances_to_the_scenes_equal_brute_force(params):
    points, probes = sample(700, **params), PROBES[:4096]
    near = cdist(probes.flatten(1), points.flatten(1)).min(1) <= DISTANCE
    assert checks.coverages(geometry(**params), points, probes)[1] == pytest.approx(near.mean(), abs=3e-4)
    radius = max(cdist(probes[:, k], points[:, k], "chebyshev").min(1).max() for k in (0, 1))
    assert checks.hole_radius(points, probes) == pytest.approx(radius)


@pytest.mark.slow
def test_holes_shrink_with_more_scenes_unless_there_is_a_gap():
    (few, few_gap), (many, many_gap) = ((measured(n), measured(n, support="orthogonal_gap")) for n in (6_000, 100_000))
    assert many["hole_radius"] < 0.14 < few["hole_radius"]
    assert many_gap["hole_radius"] == pytest.approx(0.2, abs=0.015)
    assert max(few["hole_ratio"], many["hole_ratio"]) < 1.5 < min(few_gap["hole_ratio"], many_gap["hole_ratio"])


@pytest.mark.parametrize(("delta", "share", "tolerance"), [(0.05, 0.72, 0.03), (0.1, 0.013, 0.015), (0.2, 0, 0)])
def test_a_narrow_diagonal_hides_part_of_the_second_sprite(delta, share, tolerance):
    """The shares are an outside estimate by an unstated method. With many probes, this one gives 0.024 at δ = 0.1."""
    assert hidden(**DIAGONAL, diagonal_delta=delta)[0] == pytest.approx(share, abs=tolerance)


def test_hidden_pixels_on_a_diagonal_are_those_that_many_first_sprites_all_cover():
    backs, reach = PROBES[:24, 1], 0.05 * math.sqrt(2)
    steps = torch.cartesian_prod(*[torch.linspace(-reach, reach, 4)] * 4, torch.zeros(1))
    own = masks(raw_latents(backs))
    covered = torch.stack([masks(raw_latents((back + steps).clamp(0, 1))).all(0) for back in backs]) & own
    expected = covered.flatten(1).any(1).float().mean().item(), (covered.sum() / own.sum()).item()
    assert checks.hidden_shares(geometry(**DIAGONAL, diagonal_delta=0.05), PROBES[:24]) == pytest.approx(
        expected, abs=0.005
    )


def test_one_pin_of_the_first_sprite_hides_what_is_under_it_and_two_hide_nothing():
    own = masks(raw_latents(PROBES[: checks.DRAWN_PROBES, 1]))
    covered = own & masks(raw_latents(torch.tensor([[0.5, 0.5, 0.5, 0, 0.5]])))
    expected = covered.flatten(1).any(1).float().mean().item(), (covered.sum() / own.sum()).item()
    assert min(expected) > 0
    assert hidden(planes=2, plane_position=0.5) == pytest.approx(expected)
    assert hidden(gap=True, gap_position=0.2) == pytest.approx(expected)  # the gap's end is on the pin at 0
    assert hidden() == hidden(support="random") == (0, 0)
    assert hidden(**DIAGONAL, diagonal_delta=0) == hidden(planes=1) == (1, 1)


@pytest.mark.slow
def test_geometries_share_a_pack_and_each_is_checked_once(monkeypatch):
    calls = []
    monkeypatch.setattr(scenes, "check_support", lambda *args: calls.append(1) or checks.check_support(*args))
    changes = [{"planes": 2, "density": 0.5}, DIAGONAL | {"gap": True, "latent_std": 0.3}]
    pack = members(RENDERER | {"epochs": 2}, *[(seed, change) for change in changes for seed in (0, 1)])
    finished, _ = train(Renderer, pack)
    assert len(calls) == 2
    assert finished["0"].provenance["mode"].startswith("packed")
    for run, change in zip("02", changes, strict=True):
        for name, value in data(**change).held_out.checks.items():
            assert curve(finished[run], name) == [value, value]


def test_uniform_scenes_are_shared_while_in_use_and_then_freed():
    def uniform(part):
        return part.held_out.scenes["test"]["all"]["images"]

    first = data(data_seed=7)
    assert uniform(data(data_seed=7, planes=2)) is uniform(first)
    for change in ({"data_seed": 8}, {"image_size": 8}, {"eval_scenes": 21}):
        assert not torch.equal(uniform(data(**{"data_seed": 7} | change)), uniform(first))
    alive = weakref.ref(uniform(first))
    del first
    gc.collect()
    assert alive() is None
