"""Runs a recorded step in our own kernels on a CPU, one member after another and with no Python in between."""
