"""Our own kernels give what PyTorch's operations give in float64, for any shape and layout, alone and in a replay."""

import math
import random

import pytest
import torch
from torch.nn import functional as F

from catsweep.trainables import native
from catsweep.trainables.engine.native.machine import NativeMachine, has_bfloat16_products, has_kernels
from catsweep.trainables.engine.native.translations.table import TRANSLATIONS
from catsweep.trainables.engine.packed import rules, updates  # noqa: F401  # they define operations
from catsweep.trainables.engine.recorded import program
from catsweep.trainables.engine.recorder import Recorder

aten, ours = torch.ops.aten, torch.ops.catsweep
MEMBERS = 3
SIZES = 1, 2, 3, 7, 16, 17, 33, 70


@pytest.fixture(
    autouse=True, scope="module", params=["this processor", pytest.param("AVX2", marks=pytest.mark.thorough)]
)
def kernels(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "AVX2":
            patch.setenv("CXX", "c++ -mno-avx512f")
        native.compiled.cache_clear()
        if not has_kernels():
            pytest.skip("needs AVX2 and a C++ compiler")
        yield
    native.compiled.cache_clear()


def scattered(rng, *shape):
    """(members, *shape), in any order in memory and perhaps with gaps."""
    order = [0, *rng.sample(range(1, len(shape) + 1), len(shape))]
    gaps = [rng.choice([0, 0, 0, 1, 2]) for _ in shape]
    sizes = [MEMBERS, *(size * (2 if gap == 2 else 1) + gap for size, gap in zip(shape, gaps, strict=True))]
    whole = torch.randn([sizes[dim] for dim in order]).permute([order.index(dim) for dim in range(len(order))])
    return whole[(slice(None), *(slice(gap, None, 2 if gap == 2 else 1) for gap in gaps))]


def assert_as_pytorch(function, inputs, tolerance=2e-6, bfloat16=False):
    """Returns the recording. A replay on other numbers, and with two threads, must have the bits of single calls."""

    def results(inputs):
        found = function(*inputs)
        return list(found) if isinstance(found, tuple | list) else [found]

    def exact(inputs):
        return results([x.double() if x.is_floating_point() else x for x in inputs])

    outputs = [torch.zeros(t.shape, dtype=torch.float32 if t.is_floating_point() else t.dtype) for t in exact(inputs)]

    def recorded(threads):
        with Recorder(NativeMachine(MEMBERS, threads, bfloat16)) as recording:
            for output, result in zip(outputs, results(inputs), strict=True):
                output.copy_(result)
        return recording

    replay = program.replay(recording := recorded(2))
    for x in inputs:
        x.copy_(x.roll(1, 0)) if x.dim() and x.stride(0) else None
    recorded(1)
    singly = [output.clone() for output in outputs]
    for output, expected in zip(outputs, exact(inputs), strict=True):
        scale = float(expected.double().nan_to_num(0, 0, 0).abs().median()) + 1
        torch.testing.assert_close(
            output, expected.to(output.dtype), rtol=tolerance, atol=tolerance * scale, equal_nan=True
        )
        output.zero_()
    replay()
    torch.testing.assert_close(outputs, singly, rtol=0, atol=0, equal_nan=True)
    return recording


def kept_by_pytorch(recording):
    return [str(call.name) for call in recording.calls if call.translation is None]


ELEMENTWISE = {
    "arithmetic": lambda x, y, z: (x + y, x - z, x * 3, x / y, 2 - x, -y, x.add(y, alpha=0.3), x.sub(z, alpha=2)),
    "products": lambda x, y, z: (x.addcmul(y, z, value=0.5), x.addcdiv(y, z), x.lerp(y, 0.1), x.lerp(y, z.sigmoid())),
    "powers": lambda x, y, z: (
        x**2,
        x**3,
        x**1,
        x.abs().sqrt(),
        x.abs().rsqrt(),
        x.reciprocal(),
        x.abs().log(),
        x.exp(),
    ),
    "bounds": lambda x, y, z: (x.maximum(y), x.minimum(z), x.clamp(-1, 0.5), x.clamp(max=y), x.clamp_min(0), x.sign()),
    "masks": lambda x, y, z: (x > y, x >= 0, x < z, x <= 0, x == x, x != y, (x > 0).float(), x.bool(), x * (y > 0)),
    "choices": lambda x, y, z: (torch.where(y > 0, x, z), x.masked_fill(z > 0, 3), x.clamp_max(z), x.sgn()),
    "activations": lambda x, y, z: [f(x) for f in (F.relu, F.sigmoid, F.tanh, F.silu, F.elu, F.softplus, F.leaky_relu)],
    "gradients": lambda x, y, z: (
        *(aten.sigmoid_backward(x, y), aten.tanh_backward(x, y), aten.threshold_backward(x, y, 0)),
        *(aten.leaky_relu_backward(x, y, 0.2, False), aten.softplus_backward(x, y, 1, 20)),
    ),
    "in place": lambda x, y, z: (x * 1).add_(y).mul_(z).tanh_().lerp_(y, 0.7).masked_fill_(y > 1, 0).sub_(z).relu_(),
    "filling": lambda x, y, z: (x * 1).zero_() + (x * 1).fill_(2) * torch.ones_like(x) + torch.zeros_like(x).copy_(y),
}
SMOOTH = {
    "gelu": lambda x, y, z: (F.gelu(x), aten.gelu_backward(y.expand_as(x), x), aten.silu_backward(y.expand_as(x), x)),
    "losses": lambda x, y, z: (
        *(
            F.mse_loss(x, y.expand_as(x), reduction="none"),
            aten.mse_loss_backward(z.expand_as(x), x, y.expand_as(x), 0),
        ),
        aten.binary_cross_entropy_with_logits(x, y.sigmoid().expand_as(x), None, None, 0),
    ),
}


@pytest.mark.parametrize("name", ELEMENTWISE | SMOOTH)
def test_elementwise_operations_with_any_layout_and_broadcasting(name):
    for seed in range(8):
        rng, _ = random.Random(seed), torch.manual_seed(seed)
        shape = [rng.choice(SIZES[: 8 if seed % 4 < 3 else 4]) for _ in range(seed % 4)] + [2500] * (seed == 5)
        x, y, z = scattered(rng, *shape), *(scattered(rng, *(rng.choice([1, n, n]) for n in shape)) for _ in "yz")
        recording = assert_as_pytorch((ELEMENTWISE | SMOOTH)[name], [x, y, z])
        assert not kept_by_pytorch(recording)


@pytest.mark.parametrize("name", sorted(ELEMENTWISE.keys() - {"products"}))
def test_infinities_and_nan_come_out_as_pytorchs(name):
    """Otherwise a run that has diverged could pass for a healthy one."""
    special = torch.tensor([math.nan, math.inf, -math.inf, 0.0, 1.0, -1.0, 200.0, -200.0, 1e-30])
    x, y = (grid.expand(MEMBERS, -1, -1).clone() for grid in torch.meshgrid(special, special, indexing="ij"))
    expected = ELEMENTWISE[name](x, y, y.flip(2))
    with Recorder(NativeMachine(MEMBERS)):
        found = ELEMENTWISE[name](x, y, y.flip(2))
    torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize("function", [torch.exp, torch.log, torch.tanh, torch.sigmoid, F.softplus, F.elu])
def test_a_function_is_off_by_a_few_last_places_at_every_magnitude(function):
    sizes = torch.logspace(-30, 1.9, 3000) if function is not torch.log else torch.logspace(-37, 38, 3000)
    x = torch.cat([sizes, -sizes, torch.linspace(0.5, 2, 3000)]).view(MEMBERS, -1)
    with Recorder(NativeMachine(MEMBERS)) as recording:
        found = function(x)
    assert not kept_by_pytorch(recording)
    torch.testing.assert_close(found, function(x.double()).float(), rtol=5e-7, atol=0, equal_nan=True)


def test_sums_softmaxes_and_copies_over_any_dimensions():
    def function(x, grad):
        shares, logs, tail = x.softmax(dim), x.log_softmax(dim), x.shape[dim:]
        normed, mean, scale = aten.native_layer_norm(x, tail, None, None, 0.1)
        return (
            *(x.sum(dims), x.mean(dims, keepdim=True), torch.linalg.vector_norm(x, 2, dims), shares, logs, normed),
            aten._softmax_backward_data(grad, shares, dim, x.dtype),
            aten._log_softmax_backward_data(grad, logs, dim, x.dtype),
            aten.native_layer_norm_backward(grad, x, tail, mean, scale, None, None, [True, False, False])[0],
            *(torch.cat([x, grad], dim), torch.stack([x, grad], -1), x.roll(seed - 9, dim), x.clone()),
            aten.slice_backward(x, torch.cat([x, x], dim).shape, dim, 1, 2**62, 2),
            aten.select_backward(x, [*x.shape, 3], -1, -2),
        )

    for seed in range(30):
        rng, _ = random.Random(seed), torch.manual_seed(seed)
        shape = [rng.choice(SIZES[: 8 - seed % 4]) for _ in range(1 + seed % 4)] + [1500] * (seed == 4)
        dim, *_ = dims = rng.sample(range(1, len(shape) + 1), rng.randint(1, len(shape)))
        recording = assert_as_pytorch(function, [scattered(rng, *shape), scattered(rng, *shape)], 2e-5)
        assert not kept_by_pytorch(recording)


def test_a_softmax_passes_over_minus_infinity_and_spreads_a_nan():
    x = torch.tensor([[0, -math.inf, 1e4], [-math.inf] * 3, [1, math.nan, 2], [math.inf, 0, 0]]).repeat(MEMBERS, 1, 1)
    assert_as_pytorch(lambda x: (x.softmax(2), x.log_softmax(2), x.mT.contiguous().softmax(1)), [x])


@pytest.mark.parametrize("bfloat16", [False, True])
def test_products_of_any_size_and_layout(bfloat16):
    if bfloat16 and not has_bfloat16_products():
        pytest.skip("needs AVX-512 BF16")

    def function(left, right):
        if bfloat16 and left.dtype == torch.float64:
            left, right = (x.float().bfloat16().double() for x in (left, right))
        return left @ right

    sizes = [*SIZES, 5, 8, 48, 64, 65, 130]
    for seed in range(60):
        rng, _ = random.Random(seed), torch.manual_seed(seed)
        rows, depth, columns = (rng.choice([*sizes, 801] if seed % 3 == place else sizes) for place in range(3))
        left, right = scattered(rng, rows, depth), scattered(rng, depth, columns)
        right = right[:1].expand_as(right) if seed % 7 == 0 else right
        assert not kept_by_pytorch(assert_as_pytorch(function, [left, right], 1e-5, bfloat16))
    assert_as_pytorch(
        lambda x, y: function(x.flatten(0, 1), y), [torch.randn(3, 35, 9), torch.randn(9, 4)], 1e-5, bfloat16
    )


def test_attention_and_its_gradients():
    def function(q, k, v, grad):
        q, k, v, grad = (x.flatten(0, 1).transpose(1, 2) for x in (q, k, v, grad))
        out, sums = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, is_causal, scale=scale)
        backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
        return [
            x.unflatten(0, (MEMBERS, -1))
            for x in (out, sums, *backward(grad, q, k, v, out, sums, 0.0, is_causal, scale=scale))
        ]

    for seed in range(12):
        rng, _ = random.Random(seed), torch.manual_seed(seed)
        (length, others, width), is_causal, scale = rng.choices(SIZES[:7], k=3), seed % 2 == 0, rng.choice([None, 0.3])
        inputs = [torch.randn(MEMBERS, 2, n, 3, width) for n in (length, others, others, length)]
        assert not kept_by_pytorch(assert_as_pytorch(function, inputs, 2e-5))


def test_convolutions_and_their_gradients():
    def function(x, weight):
        options = stride, padding, [1, 1], transposed, extra
        if x.dtype == torch.float32:
            y = ours.convolution(x, weight, *options)
            return y, *ours.convolution_backward(y.tanh(), x, weight, *options, True, True)
        each = []
        for own in zip(x, weight, strict=True):
            own = [t.clone().requires_grad_() for t in own]
            y = aten.convolution(*own, None, *options, 1)
            each.append((y.detach(), *torch.autograd.grad(y, own, y.tanh())))
        return [torch.stack(parts) for parts in zip(*each, strict=True)]

    translated = 0
    for seed in range(24):
        rng, _ = random.Random(seed), torch.manual_seed(seed)
        kernel, stride, padding = (rng.choices(sizes, k=2) for sizes in ([1, 2, 3, 4], [1, 2], [0, 1]))
        inputs, outputs, transposed = *rng.choices([1, 3, 17], k=2), seed % 3 == 0
        extra = [rng.randrange(step) * transposed for step in stride]
        x = scattered(rng, rng.choice([12, 17, 70]), inputs, rng.choice([4, 5]), rng.choice([4, 7]))
        weight = scattered(rng, *((inputs, outputs) if transposed else (outputs, inputs)), *kernel).mul_(0.2)
        translated += not kept_by_pytorch(assert_as_pytorch(function, [x, weight], 1e-4))
    assert translated == 24


def test_rows_are_taken_and_added():
    def function(table, rows, values):
        if table.dtype == torch.float64:
            added = [t.index_add(0, r, v) for t, r, v in zip(table, rows, values, strict=True)]
            return torch.stack([t[r] for t, r in zip(table, rows, strict=True)]), torch.stack(added)
        ours.add_rows_(sums := table.clone(memory_format=torch.contiguous_format), rows, values)
        return ours.take_rows(table, rows), sums

    for seed, shape in enumerate([(), (1,), (17,), (2, 33)]):
        rng, _ = random.Random(seed), torch.manual_seed(seed)
        inputs = [scattered(rng, 5, *shape), torch.randint(5, (9, MEMBERS)).T, scattered(rng, 9, *shape)]
        assert not kept_by_pytorch(assert_as_pytorch(function, inputs))


def test_adam_is_torchs_with_a_rate_for_each_member():
    torch.manual_seed(0)
    weights, grads, rates = torch.randn(MEMBERS, 5, 7), torch.randn(6, MEMBERS, 5, 7), torch.tensor([0.1, 0.01, 0.0])
    alone = [own.double() for own in weights]
    optimizer = torch.optim.Adam(
        [{"params": [w], "lr": float(lr)} for w, lr in zip(alone, rates, strict=True)], eps=0.01
    )
    moments = [torch.zeros_like(weights)], [torch.zeros_like(weights)]
    for step, grad in enumerate(grads, 1):
        for own, own_grad in zip(alone, grad, strict=True):
            own.grad = own_grad.double()
        optimizer.step()
        count = torch.tensor(float(step))
        with Recorder(NativeMachine(MEMBERS)) as recording:
            ours.adam_([weights], *moments, [grad], [count], rates, 0.9, 0.999, 0.01)
        assert not kept_by_pytorch(recording)
    torch.testing.assert_close(weights, torch.stack(alone).float(), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(0, keepdim=True) * x,
        lambda x: x.roll(1, 0) + x.softmax(0),
        lambda x: (x * 2)[1] + x,
        lambda x: x[0, 0, :3].clamp(x[1, 1, 1], x.mT) + x[0, 0, 0].sum(0).softmax(0),
        lambda x: (x * 2).transpose(0, 1) + x,
        lambda x: (y := x * 2, y[:, 0].add_(y[:, 1]), y.flip(0) + y)[-1],
        lambda x: (y := x * 2, z := y[:1] + x, y.mul_(3), y + z)[-1],
        lambda x: (y := x * 2, z := y.sin(), y.add_(z), w := y.cos(), y.zero_(), y + z + w)[-1],
        lambda x: F.gelu(x, approximate="tanh") + x.div(0.3, rounding_mode="floor") + F.elu(x, 2) + F.softplus(x, 3),
        lambda x: x.abs() ** 1.5 + 2**x + x.norm(1, 1, keepdim=True) + (x * 100).long() // 7,
        lambda x: ((x > 0).long() + 2**24 == 2**24).float(),
    ],
)
def test_members_that_meet_and_calls_that_the_kernels_lack_keep_their_meaning(function):
    assert_as_pytorch(function, [torch.randn(MEMBERS, MEMBERS, 5, generator=torch.Generator().manual_seed(0))], 1e-5)


def test_random_programs_keep_their_meaning_when_their_calls_are_reordered():
    steps = [
        lambda a, b: a * 0.5 + b,
        lambda a, b: a.add_(b.tanh()),
        lambda a, b: a.sin(),
        lambda a, b: a.cos_(),
        lambda a, b: torch.zeros_like(a),
        lambda a, b: a[1:2].tanh() + b,
        lambda a, b: a.transpose(0, 1).tanh() - b,
        lambda a, b: (a[:, 0].copy_(b[:, 1].tanh()), a)[1],
        lambda a, b: (a @ b.mT).tanh(),
        lambda a, b: a.copy_(b * 0.5),
    ]

    def function(x):
        rng, tensors = random.Random(seed), [x * 1, x * 2]
        for _ in range(25):
            tensors.append(rng.choice(steps)(rng.choice(tensors), rng.choice(tensors)))
        return rng.sample(tensors, 4)

    for seed in range(40):
        assert_as_pytorch(function, [torch.randn(3, 3, 3, generator=torch.Generator().manual_seed(seed))], 1e-4)


def test_every_translation_names_an_operation():
    for name in TRANSLATIONS:
        space, _, own = name.rpartition("::")
        assert any(hasattr(ours if space else aten, own + ending) for ending in ("", "_")), name
