"""Runs a recorded step in our own kernels on a CPU, one member after another and with no Python in between.

PyTorch runs one operation for all members before the next, so a pack's activations never stay in a core's cache. Here a
whole stretch of the step runs for one member, and then for the next, in scratch memory that every member reuses.
Fusing operations would gain little more, since their passes already go through the cache.

The C++ in `kernels/` is compiled once for a machine, and not for each model. `translations/` turns PyTorch's calls into
its instructions. A call without a translation stays with PyTorch, which is only slower.
"""
