"""Says PyTorch's common operations in the kernels' terms. Importing a file here adds its translations to the table."""

from . import convolutions, copies, elementwise, products, reductions  # noqa: F401
from .table import may_translate, translate

__all__ = ["may_translate", "translate"]
