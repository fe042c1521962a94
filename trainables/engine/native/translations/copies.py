"""Operations that only fill memory or move numbers."""

from collections.abc import Sequence
from typing import Any

from ...recorder import Use
from .. import views
from ..instructions import Builder
from ..views import require
from .table import translates


@translates("zeros zeros_like new_zeros zero")
def _zeros(b: Builder, out: Use, *_: Any, **__: Any) -> None:
    b.map("copy", 0, out=out)


@translates("ones ones_like new_ones")
def _ones(b: Builder, out: Use, *_: Any, **__: Any) -> None:
    b.map("copy", 1, out=out)


@translates("clone contiguous _to_copy to reshape flatten")
def _copy(b: Builder, out: Use, x: Use, *_: Any, **__: Any) -> None:
    b.map("copy", x, out=out if out.shape == x.shape else views.view(out, x.shape))


@translates("cat")
def _cat(b: Builder, out: Use, parts: Sequence[Use], dim: int = 0) -> None:
    start = 0
    for part in parts:
        b.map("copy", part, out=views.sliced(out, dim, start, start := start + part.shape[dim]))


@translates("stack")
def _stack(b: Builder, out: Use, parts: Sequence[Use], dim: int = 0) -> None:
    _cat(b, out, [views.unsqueeze(part, dim) for part in parts], dim)


@translates("roll")
def _roll(b: Builder, out: Use, x: Use, shifts: Sequence[int], dims: Sequence[int] = ()) -> None:
    require(len(dims) == 1)
    cut = -shifts[0] % x.shape[dims[0]]
    _cat(b, out, [views.sliced(x, dims[0], cut, None), views.sliced(x, dims[0], 0, cut)], dims[0])


@translates("slice_backward")
def _slice_backward(b: Builder, out: Use, grad: Use, _: Any, dim: int, start: int, stop: int, step: int) -> None:
    b.map("copy", 0, out=out)
    b.map("copy", grad, out=views.sliced(out, dim, start, stop, step))


@translates("select_backward")
def _select_backward(b: Builder, out: Use, grad: Use, sizes: Any, dim: int, index: int) -> None:
    index %= out.shape[dim]
    _slice_backward(b, out, views.unsqueeze(grad, dim), sizes, dim, index, index + 1, 1)


@translates("catsweep::take_rows")
def _take_rows(b: Builder, out: Use, table: Use, rows: Use) -> None:
    b.by_rows("take_rows", out, b.laid_out(table), rows)


@translates("catsweep::add_rows")
def _add_rows(b: Builder, _: None, table: Use, rows: Use, values: Use) -> None:
    b.by_rows("add_rows", b.laid_out(values), table, rows)
