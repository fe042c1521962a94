"""Says PyTorch's common operations in the kernels' terms. Importing a file here adds its translations to the table.

A new translation needs a case in `test_kernels.py`, which compares it with PyTorch in float64 for random shapes and
layouts. A pack's rule that should become a single kernel is marked with `packed/wholes.one_operation`.
"""

from . import convolutions, copies, elementwise, products, reductions  # noqa: F401
from .table import may_translate, translate

__all__ = ["may_translate", "translate"]
