"""Repeats a pack's step without its Python, where the step is known to be the same program each time."""
