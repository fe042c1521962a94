"""The renderer's kernel in C++, against PyTorch's own interpolation, convolution and ELU."""

import math
import platform
import shutil
import subprocess

import pytest
import torch
from packs import RENDERER, curve, members, train
from torch.nn import functional

from catsweep.trainables import native
from catsweep.trainables.events import Notice, pending_notices
from catsweep.trainables.models.renderer.doubling import SOURCE, apply_stages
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


def oracle(x, *parameters):
    image, stages = x.permute(3, 1, 0, 2), in_pairs(parameters)
    for index, (weight, bias) in enumerate(stages, 1):
        doubled = functional.interpolate(image, scale_factor=2, mode="bilinear", align_corners=True)
        image = functional.conv2d(functional.pad(doubled, (0, 1, 0, 1)), weight, bias)
        image = image if index == len(stages) else functional.elu(image)
    return image.permute(2, 1, 3, 0)


def kernel(x, *parameters):
    return apply_stages(x, in_pairs(parameters))


def in_pairs(parameters):
    return list(zip(parameters[::2], parameters[1::2], strict=True))


def assert_equals_the_oracle(stages, channels, outputs, batch):
    """For each of three members alone, and for all under vmap."""
    torch.manual_seed(0)
    inputs = [torch.randn(3, 4, channels, 4, batch)]
    for count in [channels] * (stages - 1) + [outputs]:
        inputs += [torch.randn(3, count, channels, 2, 2) / math.sqrt(2 * channels), torch.randn(3, count)]
    x, *parameters = (tensor.requires_grad_() for tensor in inputs)
    images = [
        torch.stack([oracle(*(t.double() for t in own)).float() for own in zip(*inputs, strict=True)]),
        torch.stack([kernel(*own) for own in zip(*inputs, strict=True)]),
        torch.vmap(kernel, (2, *[0] * len(parameters)))(x.movedim(0, 2), *parameters),
    ]
    direction = torch.randn(3, batch, *images[0].shape[1:-1]).movedim(1, -1)
    expected, *found = ([image, *torch.autograd.grad(image, inputs, direction)] for image in images)
    for results in found:
        for ours, theirs in zip(results, expected, strict=True):
            assert (ours - theirs).abs().max() <= 1e-5 * theirs.abs().max()


@needs_compiler
@pytest.mark.parametrize(
    ("stages", "channels", "outputs", "batch"), [(1, 1, 1, 1), (2, 5, 4, 7), (3, 8, 3, 16), (3, 2, 3, 37), (5, 3, 2, 2)]
)
def test_it_gives_the_oracles_image_and_gradients_alone_and_under_vmap(stages, channels, outputs, batch):
    assert_equals_the_oracle(stages, channels, outputs, batch)


@needs_compiler
@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.skipif(platform.machine() != "x86_64", reason="turns off instructions of x86")
@pytest.mark.parametrize("flag", ["-mno-avx512f", "-mno-avx"])
def test_it_does_so_with_the_shorter_vectors_of_other_processors(flag, afresh, monkeypatch):
    monkeypatch.setattr(native, "FLAGS", (*native.FLAGS, flag))
    assert_equals_the_oracle(stages=3, channels=6, outputs=3, batch=21)


@needs_compiler
def test_its_elu_is_exact_to_rounding_over_the_whole_range_and_keeps_a_nan():
    sizes = torch.logspace(-30, 30, 1001)
    values = torch.cat([-sizes, sizes, torch.linspace(-25, 0, 4001), torch.tensor([3e38, -3e38, math.nan])])
    # Doubling keeps the first pixel as it is, and so does a stage with this weight.
    x, identity = torch.zeros(4, 1, 4, len(values)), (torch.tensor([[[[1.0, 0], [0, 0]]]]), torch.zeros(1))
    x[0, 0, 0] = values
    image = apply_stages(x, [identity, identity])
    expected = functional.elu(values.double()).float()
    torch.testing.assert_close(image[0, 0, 0], expected, rtol=3e-7, atol=0, equal_nan=True)


@needs_compiler
def test_a_kernel_is_compiled_once_for_all_later_processes(afresh, monkeypatch, tmp_path):
    source = tmp_path / "empty.cpp"
    source.touch()
    assert native.compiled(source)
    native.compiled.cache_clear()
    monkeypatch.setattr(subprocess, "run", None)
    assert native.compiled(source)
    assert [path.suffix for path in (tmp_path / "catsweep").iterdir()] == [".so"]


@needs_compiler
@pytest.mark.slow
def test_without_a_compiler_a_pack_says_so_and_learns_the_same(request, monkeypatch):
    fused, events = train(Renderer, PACK)
    assert not any(isinstance(event, Notice) for event in events)
    request.getfixturevalue("afresh")
    monkeypatch.setenv("CXX", "no-such-compiler")
    plain, events = train(Renderer, PACK)
    texts = [event.text for event in events if isinstance(event, Notice)]
    assert ["needs a C++ compiler" in text for text in texts if SOURCE.name in text] == [True]
    assert [fused[run].status for run in "012"] == ["done", "diverged", "done"]
    for run in "02":
        assert curve(fused[run]) == pytest.approx(curve(plain[run]), rel=1e-4)
        assert curve(fused[run], "mse_all") == pytest.approx(curve(plain[run], "mse_all"), rel=1e-4)


def test_a_compiler_that_fails_counts_as_none(afresh, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    assert native.compiled(SOURCE) is None
    assert ["needs a C++ compiler" in notice.text for notice in pending_notices] == [True]
