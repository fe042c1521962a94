"""A GPU for machines that have none: its tensors say `cuda:0`, and the CPU's kernels compute their real numbers."""
