"""The renderer's kernel in C++, against PyTorch's own interpolation and ELU."""

import math
import shutil
import subprocess

import pytest
import torch
from packs import RENDERER, curve, members, train
from torch.nn import functional

from catsweep.trainables import native
from catsweep.trainables.events import Notice, pending_notices
from catsweep.trainables.models.renderer.doubling import SOURCE, Doubling
from catsweep.trainables.models.renderer.model import Renderer

needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
PACK = members(RENDERER | {"image_size": 32, "epochs": 3}, (0, {}), (1, {"lr": 1e37}), (2, {"lr": 1e-3}))


@pytest.fixture
def afresh(tmp_path, monkeypatch):
    """As in a new process on a new machine."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    native.compiled.cache_clear()
    yield
    native.compiled.cache_clear()
    pending_notices.clear()


def oracle(taps, bias, activate):
    size, image = len(taps), bias[:, None, None]
    for down in (0, 1):
        for right in (0, 1):
            tap = taps[:, down, :, right].permute(3, 1, 0, 2)
            doubled = functional.interpolate(tap, scale_factor=2, mode="bilinear", align_corners=True)
            image = image + functional.pad(doubled, (0, 1, 0, 1))[..., down:, right:][..., : 2 * size, : 2 * size]
    return (functional.elu(image) if activate else image).permute(2, 1, 3, 0)


@needs_compiler
@pytest.mark.parametrize("activate", [True, False])
@pytest.mark.parametrize(("size", "channels", "batch"), [(4, 1, 1), (4, 5, 7), (8, 3, 16), (32, 2, 37)])
def test_it_gives_the_oracles_image_and_gradients_alone_and_under_vmap(size, channels, batch, activate):
    torch.manual_seed(0)
    taps, bias = torch.randn(3, size, 2, channels, 2, size, batch), torch.randn(3, channels)
    inputs = taps.requires_grad_(), bias.requires_grad_()
    direction = torch.randn(3, batch, 2 * size, channels, 2 * size).movedim(1, -1)
    images = [
        torch.stack([oracle(t.double(), b.double(), activate).float() for t, b in zip(*inputs, strict=True)]),
        torch.stack([Doubling.apply(t, b, activate) for t, b in zip(*inputs, strict=True)]),
        torch.vmap(Doubling.apply, (2, 0, None))(taps.movedim(0, 2), bias, activate),
    ]
    expected, *found = ([image, *torch.autograd.grad(image, inputs, direction)] for image in images)
    for results in found:
        for ours, theirs in zip(results, expected, strict=True):
            assert (ours - theirs).abs().max() <= 1e-5 * theirs.abs().max()


@needs_compiler
def test_its_elu_is_exact_to_rounding_over_the_whole_range_and_keeps_a_nan():
    sizes = torch.logspace(-30, 30, 4001)
    values = torch.cat([-sizes, sizes, torch.linspace(-25, 0, 4001), torch.tensor([math.inf, -math.inf, math.nan])])
    image = Doubling.apply(torch.zeros(4, 2, len(values), 2, 4, 1), values, True)
    expected = functional.elu(values.double()).float()
    torch.testing.assert_close(image[3, :, 5, 0], expected, rtol=3e-7, atol=0, equal_nan=True)


@needs_compiler
def test_it_is_compiled_once_for_all_later_processes(afresh, monkeypatch, tmp_path):
    assert native.compiled(SOURCE)
    native.compiled.cache_clear()
    monkeypatch.setattr(subprocess, "run", None)
    assert native.compiled(SOURCE)
    assert [path.suffix for path in (tmp_path / "catsweep").iterdir()] == [".so"]


@needs_compiler
@pytest.mark.slow
def test_without_a_compiler_a_pack_says_so_and_learns_the_same(request, monkeypatch):
    fused, events = train(Renderer, PACK)
    assert not any(isinstance(event, Notice) for event in events)
    request.getfixturevalue("afresh")
    monkeypatch.setenv("CXX", "no-such-compiler")
    plain, events = train(Renderer, PACK)
    assert ["needs a C++ compiler" in event.text for event in events if isinstance(event, Notice)] == [True]
    assert [fused[run].status for run in "012"] == ["done", "diverged", "done"]
    for run in "02":
        assert curve(fused[run]) == pytest.approx(curve(plain[run]), rel=1e-4)
        assert curve(fused[run], "mse_all") == pytest.approx(curve(plain[run], "mse_all"), rel=1e-4)


def test_a_compiler_that_fails_counts_as_none(afresh, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    assert native.compiled(SOURCE) is None
    assert ["needs a C++ compiler" in notice.text for notice in pending_notices] == [True]
