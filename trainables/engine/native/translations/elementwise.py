"""Operations that treat each element alone."""

import math
from collections.abc import Callable
from typing import Any

from ...recorder import Use
from ..instructions import Builder, Value
from ..views import require
from .table import TRANSLATIONS, translates


def _as_kernel(kernel: str, count: int) -> Callable[..., object]:
    def translation(b: Builder, out: Use, *inputs: Value) -> None:
        require(len(inputs) == count)
        b.map(kernel, *inputs, out=out)

    return translation


for _count, _names in {
    1: "abs sign sqrt exp log relu sigmoid tanh",
    2: "mul div maximum minimum eq ne gt ge sigmoid_backward tanh_backward",
    3: "where lerp threshold_backward",
}.items():
    TRANSLATIONS.update({name: _as_kernel(name, _count) for name in _names.split()})

_SHORT: dict[str, Callable[..., object]] = {
    "sgn": _as_kernel("sign", 1),
    "clamp_min": _as_kernel("maximum", 2),
    "clamp_max": _as_kernel("minimum", 2),
    "lt": lambda b, out, x, y: b.map("gt", y, x, out=out),
    "le": lambda b, out, x, y: b.map("ge", y, x, out=out),
    "neg": lambda b, out, x: b.map("mul", x, -1, out=out),
    "square": lambda b, out, x: b.map("mul", x, x, out=out),
    "reciprocal": lambda b, out, x: b.map("div", 1, x, out=out),
    "rsqrt": lambda b, out, x: b.map("div", 1, b.map("sqrt", x), out=out),
    "addcmul": lambda b, out, x, y, z, value=1: b.map("addcmul", x, y, z, value, out=out),
    "addcdiv": lambda b, out, x, y, z, value=1: b.map("addcdiv", x, y, z, value, out=out),
    "masked_fill": lambda b, out, x, mask, value: b.map("where", mask, value, x, out=out),
    "copy": lambda b, out, _, source, non_blocking=False: b.map("copy", source, out=out),
    "fill": lambda b, out, _, value: b.map("copy", value, out=out),
    "silu": lambda b, out, x: b.map("mul", x, b.map("sigmoid", x), out=out),
    "leaky_relu": lambda b, out, x, slope=0.01: b.map("leaky_relu", x, slope, out=out),
    "leaky_relu_backward": lambda b, out, grad, x, slope, _: b.map("leaky_relu_backward", grad, x, slope, out=out),
    "gelu": lambda b, out, x: b.map("gelu", x, out=out),
    "gelu_backward": lambda b, out, grad, x: b.map("gelu_backward", grad, x, out=out),
    "softplus": lambda b, out, x: b.map("softplus", x, out=out),
}
TRANSLATIONS.update(_SHORT)


@translates("add")
def _add(b: Builder, out: Use, x: Value, y: Value, alpha: float = 1) -> Use:
    return b.map("add", x, y, out=out) if alpha == 1 else b.map("add_product", x, y, alpha, out=out)


@translates("sub")
def _sub(b: Builder, out: Use, x: Value, y: Value, alpha: float = 1) -> Use:
    return b.map("sub", x, y, out=out) if alpha == 1 else b.map("add_product", x, y, -alpha, out=out)


@translates("rsub")
def _reversed_sub(b: Builder, out: Use, x: Value, y: Value, alpha: float = 1) -> None:
    _sub(b, out, y, x, alpha)


@translates("pow")
def _power(b: Builder, out: Use, x: Value, exponent: Value) -> Use:
    require(isinstance(x, Use) and exponent in (1, 2, 3))
    if exponent == 1:
        return b.map("copy", x, out=out)
    return b.map("mul", x if exponent == 2 else b.map("mul", x, x), x, out=out)


@translates("clamp")
def _clamp(b: Builder, out: Use, x: Use, low: Value | None = None, high: Value | None = None) -> None:
    raised = b.map("maximum", x, -math.inf if low is None else low)
    b.map("minimum", raised, math.inf if high is None else high, out=out)


@translates("elu")
def _elu(b: Builder, out: Use, x: Use, *factors: float) -> None:
    require(all(factor == 1 for factor in factors))
    b.map("elu", x, out=out)


@translates("silu_backward")
def _silu_backward(b: Builder, out: Use, grad: Use, x: Use) -> None:
    share = b.map("sigmoid", x)
    b.map("mul", grad, b.map("add", share, b.map("sigmoid_backward", x, share)), out=out)


@translates("softplus_backward")
def _softplus_backward(b: Builder, out: Use, grad: Use, x: Use, beta: float, threshold: float) -> None:
    require(beta == 1 and threshold >= 20)  # from there on the sigmoid rounds to 1
    b.map("mul", grad, b.map("sigmoid", x), out=out)


@translates("mse_loss")
def _squared_errors(b: Builder, out: Use, x: Use, target: Use, reduction: int = 1) -> None:
    require(reduction == 0)
    error = b.map("sub", x, target)
    b.map("mul", error, error, out=out)


@translates("mse_loss_backward")
def _squared_errors_backward(b: Builder, out: Use, grad: Use, x: Use, target: Use, reduction: int) -> None:
    require(reduction == 0)
    b.map("mul", b.map("mul", b.map("sub", x, target), 2), grad, out=out)


@translates("binary_cross_entropy_with_logits")
def _logistic_losses(b: Builder, out: Use, x: Use, target: Use, *options: Any) -> None:
    require(options == (None, None, 0))  # no weights, and no reduction
    b.map("addcmul", b.map("softplus", b.map("mul", x, -1)), b.map("sub", 1, target), x, 1, out=out)


@translates("catsweep::adam")
def _adam(
    b: Builder, _: Any, params: Any, means: Any, squares: Any, grads: Any, steps: Any, lr: Use, *numbers: float
) -> None:
    for *tensors, count in zip(params, means, squares, grads, steps, strict=True):
        b.adam(tensors, lr, count, numbers)
