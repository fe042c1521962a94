"""Convolutions, as a small matrix product for each pixel of the result and each row of the kernel.

With the channels next to the columns in memory, all that a kernel's row covers is one matrix, and nothing is copied
more than once. A transposed convolution is an ordinary one's gradient, so the two only swap their functions.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...recorder import Use
from .. import views
from ..instructions import Builder
from ..views import require
from .table import translates

#: The examples are a product's columns, and fewer would leave most of a vector unused.
FEWEST_EXAMPLES = 12
#: Every pixel goes through all of them. With more than the nearest cache holds, PyTorch's library is faster.
MOST_WEIGHTS = 12_000
#: Orders in memory of (members, examples, channels, rows, columns).
_EXAMPLES_LAST, _CHANNELS_LAST = (0, 3, 4, 2, 1), (0, 1, 3, 4, 2)
#: And of (members, outputs, inputs, rows, columns).
_INPUTS_LAST, _OUTPUTS_LAST = (0, 1, 3, 4, 2), (0, 3, 4, 2, 1)


class _Convolution:
    """From images of the `wide` shape to ones of the `narrow` shape."""

    def __init__(self, b: Builder, wide: Use, narrow: Use, weight: Use, stride: Any, padding: Any, dilation: Any):
        require(dilation == (1, 1) and wide.shape[1] >= FEWEST_EXAMPLES and math.prod(weight.shape[1:]) <= MOST_WEIGHTS)
        self.b, self.wide, self.narrow, self.weight = b, wide.shape, narrow.shape, weight
        self.stride, self.padding = stride, padding
        self.padded = *wide.shape[:3], *(n + 2 * pad for n, pad in zip(wide.shape[3:], padding, strict=True))
        reached = ((n - 1) * s + k for n, s, k in zip(narrow.shape[3:], stride, weight.shape[3:], strict=True))
        require(all(far <= size for far, size in zip(reached, self.padded[3:], strict=True)))

    def narrowed(self, x: Use, out: Use) -> None:
        sums, rows = self._zeros(self.narrow, _EXAMPLES_LAST), self._rows(self._kernel())
        self.b.add_product(rows, self._patches(self._pad(x, _EXAMPLES_LAST)), _pixels(sums))
        self.b.map("copy", sums, out=out)

    def widened(self, y: Use, out: Use) -> None:
        sums = self._zeros(self.padded, _EXAMPLES_LAST)
        rows = views.transposed(self._rows(self._kernel()))
        self.b.add_product(rows, _pixels(self.b.laid_out(y, _EXAMPLES_LAST)), self._patches(sums))
        self.b.map("copy", self.b.laid_out(self._inside(sums), _EXAMPLES_LAST), out=out)

    def weight_grad(self, x: Use, y: Use, out: Use) -> None:
        """The longer side of the kernel's row gets the vectors."""
        _, outputs, inputs, _, columns = self.weight.shape
        orders = _CHANNELS_LAST, _EXAMPLES_LAST, _INPUTS_LAST
        of_x, of_y, own = orders if columns * inputs >= outputs else (_EXAMPLES_LAST, _CHANNELS_LAST, _OUTPUTS_LAST)
        sums, patches = self._zeros(self.weight.shape, own), self._patches(self._pad(x, of_x))
        self.b.add_product(_pixels(self.b.laid_out(y, of_y)), views.transposed(patches), self._rows(sums))
        self.b.map("copy", sums, out=out)

    def _kernel(self) -> Use:
        """A copy, since `_rows` needs its strides as they are made, also where a size is 1."""
        return self.b.map("copy", self.weight, out=self.b.empty(self.weight.shape, _INPUTS_LAST))

    def _zeros(self, shape: Sequence[int], order: Sequence[int]) -> Use:
        return self.b.map("copy", 0, out=self.b.empty(shape, order))

    def _pad(self, x: Use, order: Sequence[int]) -> Use:
        """In two passes, since whole images transpose faster than their rows."""
        padded = self._zeros(self.padded, order)
        self.b.map("copy", self.b.laid_out(x, order), out=self._inside(padded))
        return padded

    def _inside(self, padded: Use) -> Use:
        for dim, pad in zip((3, 4), self.padding, strict=True):
            padded = views.sliced(padded, dim, pad, pad + self.wide[dim])
        return padded

    # These give stacks of matrices over (members, the result's rows, its columns, the kernel's rows).
    def _rows(self, weight: Use) -> Use:
        """Each is (outputs, the kernel's columns × inputs)."""
        members, outputs, inputs, rows, columns = weight.shape
        strides = weight.strides[0], 0, 0, weight.strides[3], weight.strides[1], weight.strides[2]
        return replace(weight, shape=(members, 1, 1, rows, outputs, columns * inputs), strides=strides)

    def _patches(self, padded: Use) -> Use:
        """Each is (the kernel's columns × inputs, examples)."""
        (members, examples, inputs, _, _), (rows, columns) = padded.shape, self.weight.shape[3:]
        member, example, channel, row, column = padded.strides
        strides = member, row * self.stride[0], column * self.stride[1], row, channel, example
        return replace(padded, shape=(members, *self.narrow[3:], rows, columns * inputs, examples), strides=strides)


def _pixels(y: Use) -> Use:
    """Each is (outputs, examples)."""
    return views.unsqueeze(views.permute(y, _EXAMPLES_LAST), 3)


@translates("catsweep::convolution")
def _convolution(b: Builder, out: Use, x: Use, weight: Use, *options: Any) -> None:
    *geometry, transposed, _ = options
    if transposed:
        _Convolution(b, out, x, weight, *geometry).widened(x, out)
    else:
        _Convolution(b, x, out, weight, *geometry).narrowed(x, out)


@translates("catsweep::convolution_backward")
def _convolution_backward(b: Builder, outs: Any, grad: Use, x: Use, weight: Use, *options: Any) -> None:
    *geometry, transposed, _, of_x, of_weight = options
    outs, (wide, narrow) = [outs] if isinstance(outs, Use) else outs, (grad, x) if transposed else (x, grad)
    convolution = _Convolution(b, wide, narrow, weight, *geometry)
    if of_x:
        (convolution.narrowed if transposed else convolution.widened)(grad, outs[0])
    if of_weight:
        convolution.weight_grad(wide, narrow, outs[-1])
