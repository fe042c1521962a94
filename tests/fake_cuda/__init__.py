"""A GPU for machines that have none: its tensors say `cuda:0`, and the CPU's kernels compute their real numbers.

It refuses an operation that mixes devices, and counts each wait for the device. Its graphs replay on fixed memory, with
the host's values frozen. It needs Linux and a C++ compiler. It can't show what depends on real kernels, memory or
streams, and it draws the CPU's random numbers. The tests marked `cuda` cover those on a real GPU.
"""
