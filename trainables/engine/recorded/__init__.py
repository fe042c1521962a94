"""Repeats a pack's step without its Python, where the step is known to be the same program each time.

The recorder lies below the pack's dispatch mode, so it sees the operations on all members' tensors at once. `steps`
decides whether a recording is safe, and `program` turns it into a Python function. On a CPU that function hands most
operations to our own kernels. On a GPU it is captured in a CUDA graph, after compiling it if that pays.

A recording freezes Python numbers, which is why a step gets its `Varies` numbers, such as the learning rate, as
tensors. A recording belongs to the Python state that it started from. It is dropped when a tensor that it uses is
replaced, or when a value that the step's Python read has changed.
"""
